package idemhttp

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/idemstore/idemstore"
)

// afterSilence deals with a handler that returned under a live context without writing.
//
// To net/http that is a 200. But echo renders a handler's error once the middleware has returned,
// through the handler's writer. Nothing tells the two apart yet, and if it is a 200 there will be
// no later moment at which to store it before the client has it. So:
//
//   - the 200 is stored, but its status is left for net/http to send;
//   - whatever is written later replaces it in the store, before it goes to the client;
//   - until the request is over, this process makes retries wait.
func (x *run) afterSilence(report report) {
	record := x.grant.claim.Record()
	late := &lateWriter{run: x, inDoubt: report.inDoubt, hasSteps: len(record.Steps) > 0, ttl: record.TTL}
	late.recorded = report.ending(x.guard.opts.ReleaseStatuses)
	if late.recorded == keep && late.hasSteps && x.hasStepInDoubt() {
		// Completing discards the steps' values, which a resumed attempt would need after a late 5xx.
		late.recorded = interrupt
	}
	if isFromServer(x.r) {
		provisional := markProvisional(x.recordKey())
		defer provisional.settleAfter(x.r.Context())
	}
	err := x.end(late.recorded)
	if late.recorded == keep && unrecorded(err) {
		x.answerUnknown()
		return
	}
	x.rec.resp.setHeader(x.w.Header())
	x.rec.afterReturn = late
	if err != nil || late.recorded == release { // the key is no longer this run's to change
		x.rec.afterReturn = x.w
	}
}

// maxLateWrites bounds the commits spent on one late answer. An error page takes a write or two.
const maxLateWrites = 16

// A lateWriter takes an answer that is written after a silent handler has returned. It cannot know
// which write is the last, so it stores the answer so far before it passes each one on.
type lateWriter struct {
	run      *run
	inDoubt  bool
	hasSteps bool
	ttl      time.Duration

	recorded ending // what the store has now
	resp     response
	writes   int
	final    bool // nothing that is written from now on changes the record
}

func (l *lateWriter) Header() http.Header { return l.run.w.Header() }

func (l *lateWriter) WriteHeader(status int) {
	if l.resp.status == 0 && isFinalStatus(status) {
		l.resp = response{status: status, header: changesBetween(l.run.rec.outer, l.Header())}
		l.recordStatus()
	}
	l.run.w.WriteHeader(status)
}

func (l *lateWriter) recordStatus() {
	e := report{status: l.resp.status, inDoubt: l.inDoubt}.ending(l.run.guard.opts.ReleaseStatuses)
	if e == release && l.inDoubt {
		e = interrupt
	}
	if e != keep && l.recorded == keep && l.hasSteps {
		e = keep // the steps' values are gone, so another attempt would repeat them
	}
	l.final = e != keep
	if e == keep || e != l.recorded {
		l.replace(e, l.result())
	}
}

func (l *lateWriter) Write(p []byte) (int, error) {
	if l.resp.status == 0 {
		l.WriteHeader(http.StatusOK)
	}
	if !l.final && len(p) > 0 && allowsBody(l.resp.status) {
		l.recordBody(p)
	}
	return l.run.w.Write(p)
}

func (l *lateWriter) recordBody(p []byte) {
	l.writes++
	if l.writes > maxLateWrites || len(p) > l.run.rec.limit-len(l.resp.body) {
		l.final = true
		l.replace(keep, nil)
		return
	}
	l.resp.body = append(l.resp.body, p...)
	l.replace(keep, l.result())
}

func (l *lateWriter) FlushError() error {
	if l.resp.status == 0 {
		l.WriteHeader(http.StatusOK)
	}
	return http.NewResponseController(l.run.w).Flush()
}

func (l *lateWriter) result() []byte {
	return l.resp.resultFor(l.run.r, l.Header()["Connection"], l.run.rec.limit)
}

// replace gives the key another ending. The forced claim and the record that it discards change
// places in one commit, so the key is never free in between.
func (l *lateWriter) replace(e ending, result []byte) {
	x := l.run
	l.recorded = e
	for granted := &x.grant; granted != nil; granted = granted.twin {
		claim, _, err := x.guard.store.Begin(context.WithoutCancel(x.ctx), granted.storeKey,
			idemstore.WithForce(), idemstore.WithFingerprint(granted.fingerprint), idemstore.WithTTL(l.ttl))
		if err == nil {
			err = e.applyTo(claim, result)
		}
		if err != nil {
			l.final = true
			x.guard.logError(x.r, x.attempt, "cannot record an answer that was written after the handler returned", err)
		}
	}
}

// provisionalAnswers maps a recordKey to the *provisionalAnswer of a silent handler.
var provisionalAnswers sync.Map

// maxProvisional is the longest that retries wait for a silent handler's request to be over.
const maxProvisional = time.Second

// A provisionalAnswer is a stored 200 that may yet be replaced.
type provisionalAnswer struct {
	key     recordKey
	settled chan struct{}
}

func markProvisional(key recordKey) *provisionalAnswer {
	p := &provisionalAnswer{key: key, settled: make(chan struct{})}
	provisionalAnswers.Store(key, p)
	return p
}

// settleAfter lets retries go when the request is over. The end of its context says so, unless the
// client has left. The mark stays for longer, so that a retry can tell that it has read too early.
func (p *provisionalAnswer) settleAfter(request context.Context) {
	settle := sync.OnceFunc(func() { close(p.settled) })
	if request.Err() == nil {
		context.AfterFunc(request, settle)
	}
	time.AfterFunc(maxProvisional, func() {
		settle()
		provisionalAnswers.CompareAndDelete(p.key, p)
	})
}

// provisionalAnswerOf returns nil if the key has none.
func provisionalAnswerOf(key recordKey) *provisionalAnswer {
	value, _ := provisionalAnswers.Load(key)
	p, _ := value.(*provisionalAnswer)
	return p
}

// await reports false if ctx ends first. p may be nil.
func (p *provisionalAnswer) await(ctx context.Context) bool {
	if p == nil {
		return true
	}
	select {
	case <-p.settled:
		return true
	case <-ctx.Done():
		return false
	}
}
