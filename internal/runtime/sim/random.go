package sim

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/state/backend"
	"github.com/millrace-go/millrace/internal/transport/memory"
)

// One step in about groupStepInterval is a step of the group protocol.
const groupStepInterval = 8

// RunRandomStep takes one step at random. One in about faultInterval is a fault: a crash, a lost disk, an instance
// that leaves the group or loses its session, a transaction aborted or left in doubt,
// or a day passing and the changelogs and the topics in Plan.FrameCleanup being compacted.
func (s *Sim) RunRandomStep(r *rand.Rand, faultInterval int) error {
	st := s.tasks[r.IntN(len(s.tasks))]
	in := s.instances[r.IntN(len(s.instances))]
	if r.IntN(faultInterval) == 0 {
		return cmp.Or(s.injectFault(r, in), s.groupErr)
	}
	if r.IntN(groupStepInterval) == 0 {
		return cmp.Or(s.advanceGroup(r, in), s.groupErr)
	}
	s.Now = s.Now.Add(time.Duration(r.IntN(20)) * time.Millisecond)
	var err error
	percentile := r.IntN(100)
	switch {
	case percentile < 3:
		return s.refreshSourceProgress()
	case percentile < 5 && len(s.orphanedTxns) > 0:
		s.orphanedTxns[0].End(r.IntN(2) == 0)
		s.orphanedTxns = s.orphanedTxns[1:]
	case percentile < 25 && in.txn != nil:
		s.endTransaction(in, true, true)
	case percentile < 25 && !in.session.isMember():
		// The coordinator would reject the transaction's offsets.
	case percentile < 25:
		ready := slices.DeleteFunc(slices.Clone(s.tasks), func(st *simTask) bool {
			return st.owner != in || st.sealed == nil || st.changelogEnd != 0 || r.IntN(4) == 0
		})
		if len(ready) > 0 {
			s.beginTransaction(in, ready)
		}
	case st.owner == nil:
	case st.task == nil:
		err = s.advanceRestore(st, 1+r.IntN(50))
	case percentile < 40:
		err = s.completeEpoch(st)
	case percentile < 50:
		err = s.sealEpoch(st)
	default:
		_, err = s.stepTask(st, 1+r.IntN(8), func() bool { return r.IntN(4) > 0 })
	}
	if s.handleTaskError(st, err) != nil {
		return st.wrapFatalError(err)
	}
	return nil
}

// advanceGroup runs a pending rebalance, or lets the instance take its next step in the group.
func (s *Sim) advanceGroup(r *rand.Rand, in *instance) error {
	if s.coordinator.needsRebalance && r.IntN(4) > 0 {
		return s.coordinator.rebalance()
	}
	return in.advanceMembership()
}

// removeFromGroup makes an instance leave the group or lose its session, so that its tasks move.
// Its transaction, if it has sent its offsets, can still commit after they have.
func (s *Sim) removeFromGroup(r *rand.Rand, in *instance) {
	switch r.IntN(4) {
	case 0:
		in.isHandingOver = in.member.StartHandover()
		if !in.isHandingOver {
			in.leaveGroup()
		}
	case 1:
		in.leaveGroup()
	case 2:
		// The session expires, and the instance notices.
		s.coordinator.remove(in.session)
		in.session.partitions = nil
		in.member.OnLost()
	default:
		// The session expires, and the instance still reports its tasks when it joins again.
		s.coordinator.remove(in.session)
	}
}

func (s *Sim) injectFault(r *rand.Rand, in *instance) error {
	switch r.IntN(8) {
	case 0:
		return s.crashInstance(in, false)
	case 1:
		return s.crashInstance(in, true)
	case 2:
		return in.db.Flush()
	case 3, 4:
		s.removeFromGroup(r, in)
	case 5, 6:
		if in.txn != nil {
			s.endTransaction(in, r.IntN(2) == 0, false)
		}
	default:
		if r.IntN(2) == 0 {
			// No transaction stays open for a day, and no restore takes one.
			s.endAllTransactions()
			for _, st := range s.tasks {
				if st.task == nil {
					st.close()
				}
			}
			s.Now = s.Now.Add(memory.TombstoneRetention*time.Millisecond + time.Hour)
		}
		for _, stage := range s.Plan.Stages {
			s.Log.Compact(stage.ChangelogTopic())
		}
		for topic := range s.Plan.FrameCleanup {
			s.Log.Compact(topic)
		}
	}
	return nil
}

// crashInstance kills an instance and starts it again. With its disk it keeps its instance id, and so its membership.
// Without, its session expires and it joins in a later step.
func (s *Sim) crashInstance(in *instance, loseDisk bool) (err error) {
	if in.txn != nil {
		s.orphanedTxns = append(s.orphanedTxns, in.txn)
		in.txn = nil
		in.txnTasks = nil
	}
	if !loseDisk {
		in.restartProcess()
		in.db, err = in.db.SimulateCrash()
		if err != nil {
			return err
		}
		return s.coordinator.join(in.session)
	}
	in.leaveGroup()
	closeErr := in.db.Close()
	in.db, err = backend.OpenInMemory(dbMemoryBytes)
	return errors.Join(closeErr, err)
}
