package idempg

import (
	"context"
	"errors"

	"github.com/idemstore/idemstore/internal/backend"
)

// Get implements [backend.Backend].
func (db *database) Get(ctx context.Context, key string) (backend.Row, error) {
	found, err := db.read(ctx, key, reading)
	return found.row().judged(key), err
}

// read returns key's row once the fate of its owner is settled, as far as it can be.
func (db *database) read(ctx context.Context, key string, kind requestKind) (reply, error) {
	found, err := db.readOnce(ctx, key, kind)
	if found.row().finding != ownerSilent {
		return found, err
	}
	if db.buryDeadOwners(ctx) {
		return db.readOnce(ctx, key, kind)
	}
	if err := db.whyCutShort(ctx, nil); err != nil {
		return reply{}, err
	}
	return found, nil
}

func (db *database) readOnce(ctx context.Context, key string, kind requestKind) (found reply, err error) {
	target := &change{Write: backend.Write{Key: key}, lock: db.schema.keyLock(key)}
	ask := func(failures int, alone bool) reply {
		r := &request{kind: kind, change: target, failures: failures, alone: alone}
		db.queue.submit(ctx, db.open.Done(), r)
		return r.reply
	}
	err = db.retry(ctx, func(failures int) error {
		if found = ask(failures, false); found.shared && !isTransient(found.err) {
			found = ask(failures, true)
		}
		return found.err
	})
	if err = errors.Join(err, found.row().damage); err != nil {
		return reply{}, err
	}
	return found, nil
}

// GetWithSteps implements [backend.Backend].
func (db *database) GetWithSteps(ctx context.Context, key string) (backend.Row, []backend.Step, error) {
	for {
		row, err := db.Get(ctx, key)
		if err != nil || row.State == backend.Completed || len(row.StepNames) == 0 {
			return row, nil, err
		}
		var steps []backend.Step
		err = db.retry(ctx, func(failures int) error {
			steps = nil
			return db.run(ctx, failures, db.sql.stepsAt(key, int64(row.Version[0]), func(step backend.Step) {
				steps = append(steps, step)
			}))
		})
		if err != nil || len(steps) > 0 { // otherwise the row has changed
			return row, steps, err
		}
	}
}

// ConfirmClaim implements [backend.Backend].
func (db *database) ConfirmClaim(ctx context.Context, key string, token backend.Token) (held bool, err error) {
	err = db.retry(ctx, func(int) error {
		before, wasConfirmed := db.owner.confirmedID()
		row, err := db.Get(ctx, key)
		held = row.Token == token
		if err == nil && held && (!wasConfirmed || !db.owner.mayStartWork(before)) {
			return errUnconfirmed // the answer may be stale by now
		}
		return err
	})
	return held && err == nil, err
}

// Wait implements [backend.Backend]. It looks again and again: a death sends no
// notification, and LISTEN does not work behind a pooler.
func (db *database) Wait(ctx context.Context, key string, seen backend.Version) error {
	var backoff backoff
	for {
		waiting, err := db.isInProgress(ctx, key, seen)
		if err != nil || !waiting {
			return err
		}
		if err := backoff.pause(ctx); err != nil {
			return err
		}
	}
}

func (db *database) isInProgress(ctx context.Context, key string, seen backend.Version) (bool, error) {
	if seen == heldVersion {
		found, err := db.read(ctx, key, probing)
		return found.held, err
	}
	row, err := db.Get(ctx, key)
	return row.State == backend.InProgress && row.Version == seen, err
}
