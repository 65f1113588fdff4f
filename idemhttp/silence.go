package idemhttp

import (
	"context"
	"net/http"
	"time"
)

// This file deals with a handler that returns without having written. To net/http that is a 200,
// but in a framework outer code may still write the answer, through the handler's writer. No call
// tells the middleware that the request is over.

// afterSilence stores the 200 now, since there is no later moment before the client has it.
// Its status is left for net/http to send, and whatever is written after all replaces it.
func (x *run) afterSilence(report report) {
	late := x.newLateWriter(report)
	silence := report.ending(x.guard.opts.ReleaseStatuses)
	if silence == keep && late.hasSteps && x.hasStepInDoubt() {
		// Completing discards the steps' values, which a resumed attempt would need after a late 5xx.
		silence = interrupt
	}
	if isFromServer(x.r) && !x.rec.succeeded && echoResponseOf(x.w) != nil {
		x.afterSilenceInEcho(late, silence)
		return
	}
	if isFromServer(x.r) {
		defer markProvisional(x.recordKey()).settleAfter(x.r.Context(), func() {})
	}
	if err := late.record(silence, x.rec.result(x.r)); silence == keep && unrecorded(err) {
		x.answerUnknown()
		return
	}
	late.takeOver()
}

// afterSilenceInEcho is for echo.WrapMiddleware, which hides the handler's error and renders it
// later. A 200 stored now could be replayed for work that failed. So the claim stays open until the
// error is written or the request is over, and a crash in between leaves the outcome unknown.
func (x *run) afterSilenceInEcho(late *lateWriter, silence ending) {
	over := beforeDeadline(x.r.Context()) // what set a deadline cancels its context before echo renders
	result := x.rec.result(x.r)
	late.takeOver()
	markProvisional(x.recordKey()).settleAfter(over, func() { late.conclude(silence, result) })
}

// beforeDeadline returns ctx or its nearest ancestor that has no deadline, or else the background.
func beforeDeadline(ctx context.Context) context.Context {
	for {
		if _, ok := ctx.Deadline(); !ok {
			return ctx
		}
		parent, ok := parentOf(ctx)
		if !ok || parent.Value(http.LocalAddrContextKey) == nil { // the server's and ConnContext's outlast the request
			return context.Background()
		}
		ctx = parent
	}
}

// maxPostponed is how long a claim waits for an answer that a framework is due to write.
const maxPostponed = 5 * time.Second

// awaitAnswer keeps the claim open for an answer that an adapter has announced.
func (x *run) awaitAnswer(report report) {
	late := x.newLateWriter(report)
	late.takeOver()
	late.mu.Lock()
	defer late.mu.Unlock()
	late.timeout = time.AfterFunc(maxPostponed, func() { late.conclude(interrupt, nil) })
	if isFromServer(x.r) {
		markProvisional(x.recordKey()).settleAfter(x.r.Context(), late.concludeAnswered)
	}
}
