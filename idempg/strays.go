package idempg

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/idemstore/idemstore/internal/backend"
)

// A stray is a row that shows a claim of this store which the store does not hold.
// Its owner is alive, so nobody else would ever interrupt it. There are two kinds:
// a claim whose ending failed, and an echo, which is a try at a claim that
// reached the server after the store had given up on it.

// claims is the tokens that a store holds.
type claims struct {
	suspect chan struct{} // has a value if there may be a new stray

	mu         sync.Mutex // guards the fields below
	lastSerial uint64
	// lastDoubted is the last claim that was made before a failover.
	lastDoubted uint64
	held        map[backend.Token]struct{}
	// harmless has the claims whose echo can be deleted, since it can only have
	// been written where the key was free. Each has the time it was added.
	harmless map[backend.Token]time.Time
}

// echoMemory is how long a harmless claim is remembered after it has ended. An
// echo that is later still is interrupted.
const echoMemory = time.Hour

func newClaims() *claims {
	return &claims{suspect: make(chan struct{}, 1), held: map[backend.Token]struct{}{}, harmless: map[backend.Token]time.Time{}}
}

func (c *claims) add(owner uint64) backend.Token {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastSerial++
	token := backend.Token{Owner: owner, Serial: c.lastSerial}
	c.held[token] = struct{}{}
	return token
}

// expectEcho notes that a try at a claim that is held was never answered.
func (c *claims) expectEcho(token backend.Token, keyWasFree bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if keyWasFree {
		c.harmless[token] = time.Now()
	}
	signal(c.suspect)
}

// end lets go of a claim. If its outcome is not recorded, its work may have been done.
func (c *claims) end(token backend.Token, recorded bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.held, token)
	if _, mayEcho := c.harmless[token]; mayEcho || !recorded {
		signal(c.suspect)
	}
	if !recorded {
		delete(c.harmless, token)
	}
}

func (c *claims) status(token backend.Token) (held, harmless bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, held = c.held[token]
	_, harmless = c.harmless[token]
	return held, harmless
}

// noteFailover allows for a server that has lost its latest writes, and may show
// claims again that have ended.
func (c *claims) noteFailover() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastDoubted = c.lastSerial
	clear(c.harmless)
	signal(c.suspect)
}

// isIntact reports whether a claim is held, and no failover can have lost it.
func (c *claims) isIntact(token backend.Token) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, held := c.held[token]
	return held && token.Serial > c.lastDoubted
}

func (c *claims) anyHeld() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.held) > 0
}

func (c *claims) anyHarmless() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.harmless) > 0
}

func (c *claims) forgetOldEchoes() {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.harmless, func(_ backend.Token, added time.Time) bool { return time.Since(added) > echoMemory })
}

// watchForStrays does nothing until there may be one. From then on it keeps
// looking, since an echo can be any time on its way.
func (db *database) watchForStrays() {
	var again <-chan time.Time
	var pause time.Duration
	for {
		select {
		case <-db.open.Done():
			return
		case <-db.claims.suspect:
			pause = 0
		case <-again:
		}
		if err := db.clearStrays(db.open); err != nil && !isTransient(err) {
			db.config.Logger.Error("idempg: looking for stray claims failed", "error", err)
		}
		db.claims.forgetOldEchoes()
		pause = min(max(2*pause, maxPause/10), db.timing.grace)
		again = time.After(pause)
	}
}

// clearStrays deletes the harmless strays and interrupts the others. A claim that
// ends meanwhile changes its row's version, and is left alone.
func (db *database) clearStrays(ctx context.Context) error {
	sql := db.pageSQL(backend.InProgress)
	for from := []byte{}; ; {
		page, _, err := db.tryPage(ctx, 0, sql, from, afterPrefix(""))
		if err != nil || len(page) == 0 {
			return err
		}
		var requests []*request
		for i := range page {
			if write, isStray := db.strayWrite(&page[i].row); isStray {
				c := newChange(db.schema, write)
				requests = append(requests, &request{kind: statementFor(&write), change: &c})
			}
		}
		if len(requests) > 0 {
			db.queue.submit(ctx, db.life.Done(), requests...)
		}
		for _, r := range requests {
			if r.reply.err != nil {
				return r.reply.err
			}
		}
		from = nextKey(page)
	}
}

func (db *database) strayWrite(row *backend.Row) (write backend.Write, isStray bool) {
	write = backend.Write{Key: row.Key, Action: backend.Delete, If: backend.IfUnchanged, Seen: row.Version}
	held, harmless := db.claims.status(row.Token)
	if harmless {
		return write, !held
	}
	// Like a dead owner's claim, it keeps its token and has no expiry yet.
	write.Action = backend.Put
	write.Token = row.Token
	write.Content = row.Content
	write.Content.State = backend.Interrupted
	write.ExpiresIn = backend.Forever
	write.KeepSteps = true
	return write, !held && db.owner.isCurrent(row.Token.Owner)
}
