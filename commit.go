package idemstore

import (
	"context"
	"sync"

	"github.com/idemstore/idemstore/internal/backend"
)

// change commits the write that decide makes of key's row, and decides again
// whenever the row has changed meanwhile. It returns the row that was written,
// or the one that decide refused.
func (s *Store) change(ctx context.Context, key string, decide func(*backend.Row) (backend.Write, error)) (backend.Row, error) {
	if err := checkKey("key", key); err != nil {
		return backend.Row{}, err
	}
	row, err := s.getRow(ctx, key)
	for err == nil {
		write, refusal := decide(&row)
		if refusal != nil {
			return row, refusal
		}
		r := &reservation{key: key}
		result := s.reserveAndCommit(ctx, r, &write)
		if result.Err == nil && !result.Conflict {
			r.release()
			return result.Row, nil
		}
		row, err = result.Row, result.Err
	}
	return backend.Row{}, err
}

// reserveAndCommit makes write under r, which is still held afterwards only if
// the write was made. Another call of this store that has the key counts as a
// conflict, and the result then has the row as that call leaves it.
func (s *Store) reserveAndCommit(ctx context.Context, r *reservation, write *backend.Write) backend.Result {
	if s.opts.ReadOnly {
		return backend.Result{Err: ErrReadOnly}
	}
	other, err := s.locks.reserve(r)
	if err != nil {
		return backend.Result{Err: err}
	}
	if other != nil {
		row, err := s.rowAfter(ctx, r.key, other)
		return backend.Result{Err: err, Conflict: err == nil, Row: row}
	}
	result := s.commit(ctx, write)
	result.Row.Key = r.key
	if result.Err != nil || result.Conflict {
		r.release()
	}
	return result
}

// A singleCommit is the memory for one write on its way through the back end.
type singleCommit struct {
	writes  [1]backend.Write
	results [1]backend.Result
}

var singleCommits = sync.Pool{New: func() any { return new(singleCommit) }}

// commit makes one write, for a caller that has reserved its key.
func (s *Store) commit(ctx context.Context, write *backend.Write) backend.Result {
	single := singleCommits.Get().(*singleCommit)
	single.writes[0] = *write
	s.backend.Commit(ctx, single.writes[:], single.results[:])
	result := single.results[0]
	*single = singleCommit{}
	singleCommits.Put(single)
	return result
}
