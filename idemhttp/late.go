package idemhttp

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/idemstore/idemstore"
)

// maxLateWrites bounds the commits spent on one late answer. An error page takes a write or two.
const maxLateWrites = 16

// A lateWriter takes an answer that is written after a silent handler has returned. It cannot know
// which write is the last, so it stores the answer so far before it passes each one on.
type lateWriter struct {
	run      *run
	w        http.ResponseWriter
	inDoubt  bool
	hasSteps bool
	ttl      time.Duration

	contentType string // as the handler left it
	unknown     bool   // the key is interrupted, so the client must not be told of success
	diverted    bool   // an adapter has put l under the framework's own writer
	answered    bool   // the client has been sent a problem instead
	bodyBegun   bool   // w has been written to

	mu         sync.Mutex // conclude runs on a goroutine of its own, and may not touch w
	timeout    *time.Timer
	open       bool   // the run's claim has not been ended
	recorded   ending // what the store has, once the claim has been ended
	final      bool   // nothing that is written from now on changes the record
	resp       response
	connection []string // the Connection field, when the status was written
	writes     int
}

func (x *run) newLateWriter(report report) *lateWriter {
	record := x.grant.claim.Record()
	return &lateWriter{run: x, w: x.w, inDoubt: report.inDoubt, hasSteps: len(record.Steps) > 0, ttl: record.TTL, open: true}
}

// takeOver passes on the handler's header, and makes l the handler's writer.
func (l *lateWriter) takeOver() {
	l.run.rec.resp.setHeader(l.Header())
	l.contentType = l.Header().Get("Content-Type")
	l.run.rec.afterReturn = l
	if response := echoResponseOf(l.w); response != nil {
		response.Before(l.noticeBypass)
	}
}

// noticeBypass is called when echo writes a status. If that has not come through l, outer
// middleware has put its own writer back, and the answer cannot be stored.
func (l *lateWriter) noticeBypass() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.resp.status == 0 && !l.final && !l.diverted {
		_ = l.record(l.replaceable(interrupt), nil)
		l.final = true
	}
}

func (l *lateWriter) Header() http.Header { return l.w.Header() }

func (l *lateWriter) WriteHeader(status int) {
	if l.answered {
		return
	}
	if isFinalStatus(status) && l.takeStatus(status) && l.unknown && status < http.StatusBadRequest {
		l.answerUnknown()
		return
	}
	l.w.WriteHeader(status)
}

// answerUnknown sends a problem in place of a success that no retry can be given.
func (l *lateWriter) answerUnknown() {
	l.answered = true
	l.Header().Del("Content-Length")
	l.run.guard.send(l.w, l.run.r, outcomeUnknown)
}

// takeStatus reports false if the answer has a status already.
func (l *lateWriter) takeStatus(status int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.resp.status != 0 {
		return false
	}
	l.resp = response{status: status, header: changesBetween(l.run.rec.outer, l.Header())}
	l.connection = slices.Clone(l.Header()["Connection"])
	if l.final {
		return true
	}
	e := report{status: status, inDoubt: l.inDoubt}.ending(l.run.guard.opts.ReleaseStatuses)
	// After the deadline, a 408 may be outer middleware's word on work that was done.
	if e == release && (l.inDoubt || isPastDeadline(l.run.ctx)) {
		e = interrupt
	}
	e = l.replaceable(e)
	if e == keep && l.open && l.expectsBody(status) {
		return true // so that the answer is stored whole, in one commit
	}
	err := l.record(e, l.result())
	l.unknown = e == keep && unrecorded(err)
	return true
}

// expectsBody reports whether a body seems to follow status. An error with a type counts even if
// the type was set earlier: should no body come, all that is stored late is a failure.
func (l *lateWriter) expectsBody(status int) bool {
	contentType := l.Header().Get("Content-Type")
	typedError := l.run.rec.postponed && status >= http.StatusBadRequest && contentType != ""
	return allowsBody(status) && (l.run.rec.bodyFollows || contentType != l.contentType || typedError)
}

// concludeAnswered stores a status whose body never came.
func (l *lateWriter) concludeAnswered() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open && l.resp.status != 0 {
		_ = l.record(keep, l.result())
	}
}

// replaceable returns the ending to record in place of e.
func (l *lateWriter) replaceable(e ending) ending {
	if !l.open && l.recorded == keep && l.hasSteps {
		return keep // the steps' values are gone, so another attempt would repeat them
	}
	return e
}

func (l *lateWriter) Write(p []byte) (int, error) {
	if l.resp.status == 0 {
		l.WriteHeader(http.StatusOK)
	}
	if l.answered {
		return len(p), nil
	}
	err := l.takeBody(p)
	if unrecorded(err) && !l.bodyBegun && l.resp.status < http.StatusBadRequest {
		l.answerUnknown()
		return len(p), nil
	}
	l.bodyBegun = true
	return l.w.Write(p)
}

func (l *lateWriter) takeBody(p []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.final || !allowsBody(l.resp.status) || len(p) == 0 && !l.open {
		return nil
	}
	l.writes++
	if l.writes > maxLateWrites || len(p) > l.run.rec.limit-len(l.resp.body) {
		err := l.record(keep, nil)
		l.final = true
		return err
	}
	l.resp.body = append(l.resp.body, p...)
	return l.record(keep, l.result())
}

func (l *lateWriter) FlushError() error {
	if l.resp.status == 0 {
		l.WriteHeader(http.StatusOK)
	}
	return http.NewResponseController(l.w).Flush()
}

func (l *lateWriter) result() []byte {
	return l.resp.resultFor(l.run.r, l.connection, l.run.rec.limit)
}

// conclude ends a claim that is still open, as given unless a status has been written.
func (l *lateWriter) conclude(e ending, result []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.open {
		return
	}
	if l.resp.status != 0 {
		e, result = keep, l.result()
	} else {
		l.unknown = e == interrupt
	}
	_ = l.record(e, result)
}

// record gives the key an ending, and logs a failure. Only a kept answer is this run's to change
// afterwards: after any other ending, a retry or a reconciler may have the key.
func (l *lateWriter) record(e ending, result []byte) error {
	end := l.replace
	if l.open {
		end = l.run.endWith
	}
	err := end(e, result)
	l.open, l.recorded = false, e
	l.final = err != nil || e != keep
	if l.timeout != nil {
		l.timeout.Stop()
	}
	return err
}

// replace gives the key another ending. The forced claim and the record that it discards change
// places in one commit, so the key is never free in between.
func (l *lateWriter) replace(e ending, result []byte) error {
	x := l.run
	for granted := &x.grant; granted != nil; granted = granted.twin {
		claim, _, err := x.guard.store.Begin(context.WithoutCancel(x.ctx), granted.storeKey, idemstore.WithForce(),
			idemstore.WithFingerprint(granted.fingerprint), idemstore.WithTTL(l.ttl), idemstore.WithNote(x.attempt.note))
		if err == nil {
			err = e.applyTo(claim, result)
		}
		if err != nil {
			x.guard.logError(x.r, x.attempt, "cannot record an answer that was written after the handler returned", err)
			return err
		}
	}
	return nil
}
