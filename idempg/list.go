package idempg

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/backend"
)

const (
	pageRows  = 500
	pageBytes = 4 << 20 // of results, before the page's last row
)

// List implements [backend.Backend].
func (db *database) List(ctx context.Context, prefix string, state backend.State) iter.Seq2[backend.Row, error] {
	return func(yield func(backend.Row, error) bool) {
		sql := db.pageSQL(state)
		from, to := []byte(prefix), afterPrefix(prefix)
		for {
			page, err := db.readPage(ctx, sql, from, to)
			if err != nil {
				yield(backend.Row{}, err)
			}
			if len(page) == 0 {
				return
			}
			read := time.Now()
			for i := range page {
				stored := &page[i]
				row := stored.judged(stored.row.Key)
				wanted := row.ExpiresIn > time.Since(read) && (state == backend.Absent || row.State == state)
				if stored.damage != nil {
					row, wanted = backend.Row{Key: row.Key}, true
				}
				if wanted && !yield(row, stored.damage) {
					return
				}
			}
			from = nextKey(page)
		}
	}
}

// pageSQL reads the next rows that may be in a state. Unless that is Completed or
// any, it uses the small index of unfinished keys.
func (db *database) pageSQL(state backend.State) string {
	filter := map[backend.State]string{
		backend.Absent:      "true",
		backend.InProgress:  "state <> 2 AND state = 1",
		backend.Completed:   "state = 2",
		backend.Interrupted: "state <> 2 AND state IN (1, 3)",
		backend.Aborted:     "state <> 2 AND state = 4",
	}[state]
	return ownTag + db.schema.qualify(fmt.Sprintf(`
		SELECT %s FROM (
			SELECT *, sum(length(result)) OVER (ORDER BY key ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
			FROM (SELECT * FROM {schema}.keys WHERE key >= $1::bytea AND key < $2::bytea AND %s ORDER BY key LIMIT %d) page
		) k WHERE coalesce(bytes_before, 0) < %d ORDER BY k.key`,
		judgedColumns(db.config.ReadOnly), filter, pageRows, pageBytes))
}

// readPage returns rows whose owners' fates are settled, as far as they can be.
func (db *database) readPage(ctx context.Context, sql string, from, to []byte) (page []storedRow, err error) {
	var anySilent bool
	read := func(failures int) (err error) {
		page, anySilent, err = db.tryPage(ctx, failures, sql, from, to)
		return err
	}
	err = db.retry(ctx, read)
	switch {
	case err != nil, !anySilent:
	case db.buryDeadOwners(ctx):
		err = db.retry(ctx, read)
	default:
		err = db.whyCutShort(ctx, nil)
	}
	if err != nil {
		return nil, err
	}
	return page, nil
}

func (db *database) tryPage(ctx context.Context, failures int, sql string, from, to []byte) (page []storedRow, anySilent bool, err error) {
	err = db.run(ctx, failures, query{sql, []any{from, to}, func(source pgx.Row) error {
		stored, err := scanRow(source)
		page = append(page, stored)
		anySilent = anySilent || stored.finding == ownerSilent
		return err
	}})
	return page, anySilent, err
}

// nextKey returns the least key that follows a page.
func nextKey(page []storedRow) []byte { return []byte(page[len(page)-1].row.Key + "\x00") }

// afterPrefix returns a bound above every key that has the prefix, and below any
// later key.
func afterPrefix(prefix string) []byte {
	return append([]byte(prefix), bytes.Repeat([]byte{0xff}, idemstore.MaxKeySize+1)...)
}
