package topology

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/graph"
	"github.com/millrace-go/millrace/internal/operator"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/state/store"
)

// These functions take newContext, the constructor of the context type C that goes with the stream's type.

func addProcess[C, In any](in handle, output *erased.Type, newContext func(*process) C, setup func(C) func(In) error) handle {
	validateNotNil(getJob(in), "Process", setup == nil)
	return addProcessNode(output, func(p *process) []graph.Handler {
		return []graph.Handler{p.newHandler(0, eraseHandler(setup(newContext(p))))}
	}, getPort(in))
}

func addProcessTwoOutput[C, In, B any](
	in handle, output *erased.Type, newContext func(*process) C, setup func(C, func(B)) func(In) error,
) (first, second handle) {
	validateNotNil(getJob(in), "ProcessTwoOutput", setup == nil)
	first = addProcessNode(output, func(p *process) []graph.Handler {
		emitSecond := newTypedEmitter[B](p.bindCallbackPort(getPort(second)))
		return []graph.Handler{p.newHandler(0, eraseHandler(setup(newContext(p), emitSecond)))}
	}, getPort(in))
	second = graph.NewHandle(getPort(first).Node.AddPort("#second", erased.TypeFor[B](), getPort(in)))
	return first, second
}

func addProcessTwoInput[C, A, B any](
	first, second handle, output *erased.Type, newContext func(*process) C, setup func(C) (func(A) error, func(B) error),
) handle {
	validateNotNil(getJob(first), "ProcessTwoInput", setup == nil)
	return addProcessNode(output, func(p *process) []graph.Handler {
		handleFirst, handleSecond := setup(newContext(p))
		return []graph.Handler{p.newHandler(0, eraseHandler(handleFirst)), p.newHandler(1, eraseHandler(handleSecond))}
	}, getPort(first), getPort(second))
}

// process is the operator of every form of process function.
type process struct {
	operator.Base
	*operator.Context
	isSetUp                  bool // the setup function has returned
	openHooks                []openHook
	closeHooks               []func() error
	eventTimers, clockTimers timerService
	isEndingKey              bool // a key's last timers are firing, in batch mode
	endHooks                 []*endHook
	callbackMeta             record.Meta  // of a timer or an end hook
	broadcastMeta            *record.Meta // the broadcast record being handled, if any
}

func addProcessNode(output *erased.Type, setup func(*process) []graph.Handler, in ...*graph.Port) handle {
	n := addNode(graph.KindProcess, func(operatorContext *operator.Context) operator.Operator {
		p := &process{Context: operatorContext}
		if isReadAsOf(p.Node) {
			operatorContext.Scope.IsBatch = false // its TTLs apply in every mode
		}
		p.Description.Handlers = setup(p)
		p.Description.IsReadOnly = true // each attempt gets its own copy
		p.isSetUp = true
		switch {
		case isReadAsOf(p.Node) && p.hasState():
			return p.orderByTime()
		case operatorContext.IsBatch && (in[0].Key != nil || in[0].IsGlobal):
			return operator.SortByKey(operatorContext, p, p.endKey)
		}
		return p
	}, in...)
	n.CanReject = true
	n.IsCopartitioned = len(in) > 1
	return addOutput(n, output)
}

func (p *process) hasState() bool {
	return slices.ContainsFunc(p.Scope.States, func(st *store.State) bool { return st.Kind != endKeysKind })
}

func (p *process) newHandler(input int, handle recordHandler) graph.Handler {
	if handle == nil {
		p.AddValidationError(errors.New("the setup function returned a nil handler"))
	}
	if slices.ContainsFunc(p.endHooks, func(h *endHook) bool { return h.pendingKeys != nil }) {
		userHandle := handle
		handle = func(v erased.Pointer) error {
			err := userHandle(v)
			// A rejected record must not register its key for the end hooks.
			if err == nil {
				p.registerKeyForEndHooks(p.Scope.Meta.Key)
			}
			return err
		}
	}
	guarded := operator.GuardCopies(p.Context, input, handle)
	if p.hasState() {
		return operator.IsolateFromEarly(p.Context, guarded)
	}
	return guarded
}

func (p *process) getEventTime() int64 {
	if m := cmp.Or(p.Scope.Meta, p.broadcastMeta); m != nil {
		return m.Time
	}
	return record.NoTime
}

type openHook struct {
	function       func(context.Context) error
	closeHookCount int // how many close hooks were registered before it, and so undo what has opened by then
}

func (p *process) Open(ctx context.Context) error {
	for _, h := range p.openHooks {
		if err := h.function(ctx); err != nil {
			p.closeHooks = p.closeHooks[:h.closeHookCount]
			return errors.Join(err, p.Close())
		}
	}
	return nil
}

func (p *process) Close() (err error) {
	for _, f := range slices.Backward(p.closeHooks) {
		err = errors.Join(err, f())
	}
	return err
}

// runCallback runs a callback that belongs to no record. There is nothing to dead-letter, so its error stops the job.
func (p *process) runCallback(label string, key []byte, at int64, f func() error) {
	p.callbackMeta = record.Meta{Key: key, Time: at}
	p.Scope.Meta = &p.callbackMeta
	p.EnterUserCode()
	for attempt, effectsBefore := 0, p.Scope.EffectCount; ; attempt++ {
		switch err := f(); {
		case err == nil:
			return
		case !retry.IsTransient(err) || p.Scope.EffectCount != effectsBefore:
			if p.Node.Inputs[0].Key != nil {
				label += " of key " + p.FormatKey(key)
			}
			p.Host.Stop(p.Context, fmt.Errorf("%s: %w", label, err))
			return
		case !p.Host.Retry(p.Context, attempt, err):
			return
		}
	}
}

// bindCallbackPort returns the function through which p's callbacks emit to port.
func (p *process) bindCallbackPort(port *graph.Port) func(erased.Pointer) {
	emit := p.BindPort(port)
	return func(value erased.Pointer) { p.emitFromCallback(emit, value) }
}

// validateHook rejects a nil function that was passed to the context's method.
func (p *process) validateHook(method string, isNil bool) {
	if isNil {
		p.AddValidationError(fmt.Errorf("%s: the function is nil", method))
	}
}

// emitFromCallback emits v from within one of p's callbacks.
func (p *process) emitFromCallback(emit graph.Handler, v erased.Pointer) {
	m := p.Scope.Meta
	if m == nil {
		p.Host.Stop(p.Context, errors.New("a value was emitted where there is no current record, timer or key"))
		return
	}
	p.Scope.EffectCount++
	emit(m, v)
	p.EnterUserCode()
}
