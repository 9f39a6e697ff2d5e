package topology

import (
	"errors"
	"slices"
	"strconv"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/callsite"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/state/store"
)

const (
	allInputs   = -1
	endKeysKind = "set of keys"
)

// endHook is what runs at the end of one input, or of all.
type endHook struct {
	input     int
	functions []func() error
	// pendingKeys holds those that a keyed function's hook has yet to visit, all at time zero.
	pendingKeys *store.TimerStore
	// recentKeys avoids a second write for a key that was recently added to pendingKeys.
	recentKeys map[string]struct{}
}

const maxRecentKeys = 1 << 14

func (p *process) addEndHook(input int, f func() error) {
	p.validateHook("an end hook", f == nil)
	switch {
	case input >= len(p.IsBounded):
		p.AddValidationError(errors.New("OnSecondEnd is for functions with two inputs"))
		return
	case input == allInputs && slices.Contains(p.IsBounded, false), input != allInputs && !p.IsBounded[input]:
		return // it would never run, so no key is stored
	}
	p.Description.IsCheckpointed = true
	i := slices.IndexFunc(p.endHooks, func(h *endHook) bool { return h.input == input })
	if i < 0 {
		h := &endHook{input: input}
		if p.Node.Inputs[0].Key != nil {
			id := p.Scope.Declare("#end"+strconv.Itoa(input+1), endKeysKind, callsite.Get()).ID()
			h.pendingKeys = store.NewTimerStore(p.Scope.Store, id)
			h.recentKeys = map[string]struct{}{}
		}
		i = len(p.endHooks)
		p.endHooks = append(p.endHooks, h)
	}
	p.endHooks[i].functions = append(p.endHooks[i].functions, f)
}

func (p *process) registerKeyForEndHooks(key []byte) {
	for _, h := range p.endHooks {
		if _, isRecent := h.recentKeys[string(key)]; isRecent || h.input != allInputs && p.Ended[h.input] && !p.IsBatch {
			continue
		}
		if len(h.recentKeys) == maxRecentKeys {
			clear(h.recentKeys)
		}
		h.recentKeys[string(key)] = struct{}{}
		h.pendingKeys.Set(0, key, nil)
	}
}

func (p *process) End(input int) (done bool) {
	isLast := p.IsLastToEnd(input)
	for _, hookInput := range []int{input, allInputs} {
		for _, h := range p.endHooks {
			if h.input == hookInput && (hookInput == input || isLast) && !h.run(p) {
				return false
			}
		}
	}
	return true
}

func (h *endHook) run(p *process) (done bool) {
	visit := func(key []byte) {
		for _, f := range h.functions {
			p.runCallback("the end hook", key, record.NoTime, f)
		}
	}
	if h.pendingKeys == nil {
		visit(nil)
		return true
	}
	return h.pendingKeys.Drain(0, p.Host.ShouldYield, func(k changelog.Key) { visit(k.Key) })
}

// endKey finishes a key in batch mode: its event timers, its clock timers and its end hooks, and then deletes its state.
func (p *process) endKey(key []byte) (done bool) {
	p.isEndingKey = true
	defer func() { p.isEndingKey = false }()
	if !p.Advance(record.MaxTime) {
		return false
	}
	if p.clockTimers.queue != nil && !p.clockTimers.queue.Drain(record.MaxTime, p.Host.ShouldYield, func(k changelog.Key) { p.clockTimers.fire(p, k, record.NoTime) }) {
		return false
	}
	if p.Node.Inputs[0].IsGlobal {
		return true // its end hooks have yet to run, and need the state
	}
	for _, hookInput := range []int{0, 1, allInputs} {
		for _, h := range p.endHooks {
			if h.input == hookInput && !h.run(p) {
				return false
			}
		}
	}
	p.Scope.DeleteKey(key)
	return true
}
