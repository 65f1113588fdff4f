package job

import (
	"context"
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/bridge"
)

// completedWrite makes row completed, with the given content, if it is still as it was seen.
func completedWrite(row *backend.Row, content backend.Content, expiresIn time.Duration) backend.Write {
	content.State = backend.Completed
	content.Attempts = max(content.Attempts, 1)
	write := backend.Write{Key: row.Key, Action: backend.Put, If: backend.IfUnchanged, Seen: row.Version, Content: content, ExpiresIn: expiresIn}
	if row.State == backend.Absent {
		write.If = backend.IfAbsent
	}
	return write
}

// recordOf returns as much of a row as tells whose it is and how it stands.
func recordOf(row *backend.Row) idemstore.Record {
	return idemstore.Record{Key: row.Key, State: idemstore.State(row.State), Result: row.Result, ResultDropped: row.ResultDropped, Note: row.Note}
}

// ForgetIf is [idemstore.Store.Forget] for a record that check accepts, in one atomic step. check
// must refuse a record that is in progress.
func ForgetIf(ctx context.Context, store *idemstore.Store, key string, check func(idemstore.Record) error) error {
	_, err := bridge.Change(ctx, store, key, func(row *backend.Row) (backend.Write, error) {
		if row.State == backend.Absent {
			return backend.Write{}, idemstore.ErrNotFound
		}
		return backend.Write{Key: key, Action: backend.Delete, If: backend.IfUnchanged, Seen: row.Version}, check(recordOf(row))
	})
	return err
}
