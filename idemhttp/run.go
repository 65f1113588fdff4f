package idemhttp

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/bridge"
)

// A run is one call of the handler under a claim.
type run struct {
	guard   *guard
	w       http.ResponseWriter
	r       *http.Request
	attempt attempt
	grant   grant
	ctx     context.Context // the handler's
	base    context.Context // the server's
	rec     *recorder
}

// serve calls the handler, ends the claim, and only then lets the response go.
func (x *run) serve() {
	g, a := x.guard, x.attempt
	notice := &closeNotice{base: x.base, request: x.r.Context()}
	defer notice.stopWatching()
	x.rec = newRecorder(x.ctx, x.w, g.opts.MaxResponseSize, notice)
	if a.askedTTL {
		x.rec.header.Set(ttlHeader, strconv.FormatInt(int64(a.ttl/time.Second), 10))
	}
	ctx := context.WithValue(x.ctx, heldKey{}, held{store: g.store, key: a.storeKey, claim: x.grant.claim, base: x.base})
	ctx = bridge.WithClaim(ctx, x.grant.claim)

	// A panic is not recovered, so that outer middleware gets it with its stack.
	returned := false
	defer func() {
		if !returned {
			x.afterPanic()
		}
	}()
	g.callHandler(x.rec, x.r, g.handlerRequest(ctx, x.r, a.body))
	returned = true

	x.rec.finish()
	report := x.report()
	switch {
	case report.gaveUp():
		x.afterGivingUp()
	case x.rec.postponed:
		x.awaitAnswer(report)
	case report.silent && !x.rec.streaming:
		x.afterSilence(report)
	default:
		x.afterAnswer(report)
	}
}

func (x *run) report() report {
	stopping := x.base.Err() != nil
	return report{
		status:        x.rec.resp.status,
		silent:        x.rec.defaulted && !x.rec.decided,
		hijacked:      x.rec.hijacked,
		contextEnded:  stopping || hasEnded(x.ctx),
		stopping:      stopping,
		openStream:    x.rec.hasOpenStream(),
		wroteAfterEnd: x.rec.wroteAfterEnd,
		inDoubt:       x.grant.claim.Resumed() || x.hasStepInDoubt(),
	}
}

func (x *run) hasStepInDoubt() bool { return bridge.HasStepInDoubt(x.grant.claim) }

func (x *run) afterAnswer(report report) {
	ending := report.ending(x.guard.opts.ReleaseStatuses)
	err := x.end(ending)
	if ending == keep && unrecorded(err) && !x.rec.streaming {
		x.answerUnknown() // the response would acknowledge a result that no retry can be given
		return
	}
	x.rec.deliver()
	x.rec.afterReturn = discardingWriter{x.rec.header}
}

// afterGivingUp leaves the answer to the outer middleware whose deadline has passed. In any other
// case nobody would answer, and net/http would call that a 200.
func (x *run) afterGivingUp() {
	_ = x.end(interrupt)
	switch {
	case x.rec.streaming:
		x.rec.deliver()
		x.rec.afterReturn = discardingWriter{x.rec.header}
	case x.base.Err() != nil || !awaitDeadline(x.r.Context()):
		x.answerUnknown()
	case x.rec.postponed:
		x.rec.afterReturn = &lateWriter{run: x, w: x.w, final: true, unknown: true}
	case x.rec.succeeded || x.guard.opts.AnswerAtDeadline:
		x.answerUnknown()
	default:
		x.rec.afterReturn = x.w
	}
}

// awaitDeadline waits for a context whose deadline has passed, and reports whether that is what
// ended it. The handler's context has a timer of its own, and outer middleware answers only if it
// sees that this one has fired.
func awaitDeadline(request context.Context) bool {
	select {
	case <-request.Done():
	case <-time.After(time.Second): // it reports a deadline and does not keep it
	}
	return errors.Is(request.Err(), context.DeadlineExceeded)
}

func (x *run) answerUnknown() {
	x.guard.send(x.w, x.r, outcomeUnknown)
	x.rec.afterReturn = discardingWriter{x.rec.header}
}

// end ends the claim, and logs a failure. It returns ErrClaimDone if the handler has ended it.
func (x *run) end(e ending) error {
	var result []byte
	if e == keep {
		result = x.rec.result(x.r)
	}
	return x.endWith(e, result)
}

func (x *run) endWith(e ending, result []byte) error {
	err := e.applyTo(x.grant.claim, result)
	if unrecorded(err) {
		x.guard.logError(x.r, x.attempt, e.failure(), err)
	}
	if x.grant.twin != nil {
		x.endTwin()
	}
	return err
}

// endTwin copies the ending from the store, since the handler may have chosen it.
func (x *run) endTwin() {
	record, err := x.guard.store.Get(context.WithoutCancel(x.ctx), x.grant.storeKey)
	e := interrupt
	switch {
	case record.State == idemstore.Completed:
		e = keep
	case record.State == idemstore.Aborted, errors.Is(err, idemstore.ErrNotFound):
		e = release
	}
	if err := e.applyTo(x.grant.twin.claim, record.Result); err != nil {
		x.guard.logError(x.r, x.attempt, e.failure(), err)
	}
}

// A discardingWriter takes what is written after the client has had its answer.
type discardingWriter struct{ header http.Header }

func (d discardingWriter) Header() http.Header       { return d.header }
func (discardingWriter) WriteHeader(int)             {}
func (discardingWriter) Write(p []byte) (int, error) { return len(p), nil }
func (discardingWriter) Flush()                      {}

// A recordKey names a record within this process, where several middlewares may share a store.
type recordKey struct {
	store *idemstore.Store
	key   string
}

func (x *run) recordKey() recordKey { return recordKey{x.guard.store, x.attempt.storeKey} }

func isFromServer(r *http.Request) bool {
	return r.Context().Value(http.ServerContextKey) != nil
}
