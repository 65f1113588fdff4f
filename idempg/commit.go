package idempg

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A write is first simply tried. If it is not made, its key is read to find out
// why: the condition has failed, which is final, or the key was locked or has an
// expired row in the way, and there is another try.
//
// When an answer is lost, reading proves nothing, since the statement may still
// be on its way. So the write is sent again, with the same version. A try that
// finds that version writes the row once more, to be sure that standbys have it.

// A pendingWrite is a write that may need several tries.
type pendingWrite struct {
	change
	next        requestKind
	alone       bool
	tries       int // that were sent as writes
	failures    int // tries or reads that failed
	lastFailure time.Time
	obstacle    error // why it is not done yet
	inDoubt     bool  // a try may have been made, or may yet be
	hasBuried   bool  // it has looked for dead owners, which once is enough

	formerVersions []int64 // that a claim was sent with, under tokens that it has given up

	done   bool
	result *backend.Result // where to put it
}

var (
	errKeyLocked   = errors.New("another session has the key locked")
	errKeyMovedOn  = errors.New("idempg: the server's answer was lost and the key has changed since, so the write may or may not have been made")
	errUnconfirmed = errors.New("the server has not confirmed that this store counts as alive")
)

// lateEndingPatience is how long an ending is still tried after its caller has
// been told that it failed.
const lateEndingPatience = time.Hour

// Commit implements [backend.Backend].
func (db *database) Commit(ctx context.Context, writes []backend.Write, results []backend.Result) {
	if err := db.enterWrite(ctx); err != nil {
		for i := range results {
			results[i] = backend.Result{Err: err}
		}
		return
	}
	defer db.writers.Done()
	pending := make([]*pendingWrite, len(writes))
	for i := range writes {
		pending[i] = &pendingWrite{change: newChange(db.schema, writes[i]), next: db.firstRequest(&writes[i]), result: &results[i]}
	}
	db.drive(ctx, slices.Clone(pending), db.timing.patience())
	for _, p := range pending {
		db.settleToken(p)
		if statementFor(&p.Write) == claiming {
			db.forecast.note(p.result.Conflict)
		}
		if p.isEnding() && p.result.Err != nil && isTransient(p.result.Err) {
			p.done, p.alone, p.result = false, true, new(backend.Result)
			db.background.Go(func() { db.drive(db.open, []*pendingWrite{p}, lateEndingPatience) })
		}
	}
}

// firstRequest takes the shortcuts that suit the usual key.
func (db *database) firstRequest(w *backend.Write) requestKind {
	kind := statementFor(w)
	switch {
	case kind == claiming && db.forecast.expectsRepeat():
		return glancing
	case kind == completing && len(w.Content.StepNames) == 0:
		return finishing
	}
	return kind
}

func statementFor(w *backend.Write) requestKind {
	switch {
	case w.Action == backend.AddSteps:
		return addingSteps
	case w.Action == backend.Delete:
		return deleting
	case w.If == backend.IfAbsent && w.Action == backend.Claim && w.Content.Attempts == 1 && w.Content.StartedAt.IsZero():
		return claiming
	case w.If == backend.IfAbsent:
		return inserting
	case w.If == backend.IfClaimedOrAbsent && w.Content.State == backend.Completed:
		return completing
	}
	return updating
}

func (p *pendingWrite) isEnding() bool { return p.IsForClaim() && p.Action != backend.AddSteps }

func (p *pendingWrite) finish(result backend.Result) {
	p.done = true
	*p.result = result
}

// drive tries the writes until each is done.
func (db *database) drive(ctx context.Context, pending []*pendingWrite, patience time.Duration) {
	started := time.Now()
	var backoff backoff
	for len(pending) > 0 {
		requests := make([]*request, len(pending))
		for i, p := range pending {
			requests[i] = db.nextRequest(p)
		}
		db.queue.submit(ctx, db.life.Done(), requests...)
		blocked := true
		for i, p := range pending {
			if db.advance(ctx, p, requests[i]) {
				blocked = false
			}
		}
		pending = slices.DeleteFunc(pending, isDone)
		if len(pending) == 0 {
			return
		}
		waited := time.Since(started)
		if waited > db.timing.stalled() {
			signal(db.blocked)
		}
		if blocked {
			_ = backoff.pause(ctx) // its error is ctx's, which is checked next
		}
		for _, p := range pending {
			if err := db.reasonToStop(ctx, p, waited > patience); err != nil {
				p.finish(backend.Result{Err: withCause(err, p.obstacle)})
				if errors.Is(p.obstacle, errKeyLocked) {
					signal(db.blocked) // there may be no caller who waits long enough
				}
			}
		}
		pending = slices.DeleteFunc(pending, isDone)
	}
}

func isDone(p *pendingWrite) bool { return p.done }

// reasonToStop lets a claim's own writes go on while Close waits for them.
func (db *database) reasonToStop(ctx context.Context, p *pendingWrite, outOfPatience bool) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case db.life.Err() != nil, db.open.Err() != nil && !p.IsForClaim():
		return storeerr.ErrClosed
	case outOfPatience:
		return errGaveUp
	}
	return nil
}

// nextRequest turns a claim into a read while no work may start, since a replay
// or a refusal can still be given.
func (db *database) nextRequest(p *pendingWrite) *request {
	kind := p.next
	if p.Action == backend.Claim && kind.writes() && !db.giveToken(p) {
		kind = probing
	}
	if kind.writes() {
		p.tries++
	}
	return &request{kind: kind, change: &p.change, alone: p.alone, failures: p.failures}
}

// giveToken reports whether the claim p has a token under which work may start.
func (db *database) giveToken(p *pendingWrite) bool {
	if db.owner.mayStartWork(p.Token.Owner) {
		return true
	}
	id, ok := db.owner.confirmedID()
	if !ok {
		return false
	}
	if p.Token != (backend.Token{}) {
		// The row may have been seen as a dead owner's, and no write that was
		// decided on that may hold once the claim is alive again.
		p.formerVersions = append(p.formerVersions, p.version)
		p.version = randomID()
	}
	db.withdrawToken(p)
	p.Token = db.claims.add(id)
	return true
}

// wrote reports whether one of p's tries gave a row that version.
func (p *pendingWrite) wrote(version int64) bool {
	return version == p.version || slices.Contains(p.formerVersions, version)
}

// advance takes in a reply. It returns false if the next try should wait a little.
func (db *database) advance(ctx context.Context, p *pendingWrite, r *request) (progressed bool) {
	reply := &r.reply
	switch {
	case reply.err != nil:
		return p.fail(ctx, reply)
	case reply.made && p.Action == backend.Claim && !db.owner.mayStartWork(p.Token.Owner):
		// The answer is so late that others may have been told to settle the key.
		p.inDoubt = true
		p.next = probing
	case reply.made:
		p.finish(backend.Result{Row: p.writtenRow(reply), Steps: reply.steps})
	case r.kind == glancing && !reply.row().exists:
		p.next = claiming
	case r.kind.writes(), reply.row().needsJudging():
		p.next = probing
	case reply.row().damage != nil:
		p.finish(backend.Result{Err: reply.row().damage})
	case reply.row().finding == ownerSilent && !p.hasBuried && db.buryDeadOwners(ctx):
		p.hasBuried = true
		p.next = probing
	case reply.row().finding == ownerSilent && db.reasonToStop(ctx, p, false) != nil:
		return false // the row may be a dead owner's, so it is no answer
	default:
		return db.decide(p, reply.row(), reply.held)
	}
	return true
}

func (p *pendingWrite) fail(ctx context.Context, reply *reply) (progressed bool) {
	p.inDoubt = p.inDoubt || reply.inDoubt
	switch {
	case ctx.Err() != nil:
	case isTransient(reply.err):
		p.failures++
		p.lastFailure = time.Now()
		p.obstacle = reply.err
		if p.inDoubt && p.isEnding() {
			p.next = probing // so as not to bring back a key that has been forgotten since
		}
	case reply.shared:
		p.alone = true
		return true
	default:
		p.finish(backend.Result{Err: reply.err})
	}
	return false
}

func (p *pendingWrite) writtenRow(reply *reply) backend.Row {
	if p.IsForClaim() || p.Action == backend.Delete {
		return backend.Row{}
	}
	return backend.Row{
		Key: p.Key, Version: backend.Version{uint64(p.version)}, Token: p.Token,
		Content: backend.Content{State: p.Content.State, StartedAt: reply.startedAt}, ExpiresAt: reply.expiresAt,
	}
}

// decide chooses what follows for a write that was not made, given its key's row.
func (db *database) decide(p *pendingWrite, stored *storedRow, held bool) (progressed bool) {
	row := stored.judged(p.Key)
	p.next, p.replaces = statementFor(&p.Write), 0
	switch {
	case p.wrote(stored.version()) && p.Action != backend.AddSteps:
		p.next, p.replaces = updating, stored.version()
	case p.inDoubt && p.isEnding() && row.Token != p.Token && db.owner.isCurrent(p.Token.Owner) && db.claims.isIntact(p.Token):
		return db.inferEnding(p)
	case !p.holdsFor(&row):
		p.finish(p.refusal(&row))
		return true
	case held && !p.IsForClaim():
		p.finish(backend.Result{Conflict: true, Row: heldRow(p.Key)})
		return true
	case row.State == backend.Absent && p.Action == backend.Delete:
		p.finish(backend.Result{})
		return true
	case stored.expired:
		p.next, p.replaces = updating, stored.version()
	case !stored.exists && p.next == updating:
		p.next = inserting
	}
	p.obstacle = errKeyLocked
	if p.Action != backend.Claim {
		return p.tries < 2
	}
	if !db.giveToken(p) {
		p.obstacle = errUnconfirmed
		return false
	}
	if p.replaces == 0 || p.tries > 1 {
		db.owner.checkSoon() // the server refuses the claims of an owner that it has buried
	}
	return p.tries < 2
}

// refusal is the result of a write whose condition does not hold for row. After a
// try in doubt, the cause may be that very try and what others have done since.
func (p *pendingWrite) refusal(row *backend.Row) backend.Result {
	switch {
	case p.IsForClaim():
		return backend.Result{Conflict: true}
	case !p.inDoubt, p.Action == backend.Claim, p.If == backend.IfAbsent:
		return backend.Result{Conflict: true, Row: *row}
	case p.Action == backend.Delete && row.State == backend.Absent:
		return backend.Result{}
	}
	// Deciding again could forget or resolve a later attempt's row as well.
	return backend.Result{Err: errKeyMovedOn}
}

// inferEnding is for an ending in doubt whose key has moved on. Nobody takes a key
// from a live owner, so if the server still knows the owner, the ending was made.
func (db *database) inferEnding(p *pendingWrite) (progressed bool) {
	if db.owner.mayStartWork(p.Token.Owner) && db.owner.isConfirmedSince(p.lastFailure) && db.claims.isIntact(p.Token) {
		p.finish(backend.Result{})
		return true
	}
	db.owner.checkSoon()
	p.next = probing
	p.obstacle = errUnconfirmed
	return false
}

// settleToken notes what has become of the claim that p made or ended.
func (db *database) settleToken(p *pendingWrite) {
	failed := p.result.Err != nil
	switch {
	case p.isEnding():
		db.claims.end(p.Token, !failed)
	case p.Action != backend.Claim:
	case failed || p.result.Conflict:
		db.withdrawToken(p)
	case p.inDoubt:
		db.claims.expectEcho(p.Token, p.If == backend.IfAbsent)
	}
}

// withdrawToken gives up the token of a claim whose work will not start.
func (db *database) withdrawToken(p *pendingWrite) {
	if p.Token == (backend.Token{}) {
		return
	}
	if p.inDoubt {
		db.claims.expectEcho(p.Token, p.If == backend.IfAbsent)
	}
	db.claims.end(p.Token, true)
}
