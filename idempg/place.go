package idempg

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
)

// A caller's transaction may be on another database that has a store in a schema
// of the same name, as each shard does. A key written there would be reported as
// recorded, and this store would never see it.

// placeSQL names a database, and one run of its server. Shards that were cloned
// from one another have all else in common.
var placeSQL = `current_database() || '@' || ` + microseconds("pg_postmaster_start_time()")

var errOtherDatabase = errors.New("idempg: the transaction is not on the store's database")

// notePlace remembers where one of the store's own connections leads.
func (db *database) notePlace(row pgx.Row) error {
	var place string
	if err := row.Scan(&place); err != nil {
		return err
	}
	db.place.Store(&place)
	return nil
}

func (db *database) isAt(place string) bool {
	known := db.place.Load()
	return known != nil && *known == place
}

// checkTransaction refuses a transaction that is not on the store's database.
func (db *database) checkTransaction(ctx context.Context, tx transaction) (isSerializable bool, err error) {
	var place string
	sql := `SELECT ` + placeSQL + `, current_setting('transaction_isolation') = 'serializable'`
	if err := tx.queryRow(ctx, sql).Scan(&place, &isSerializable); err != nil {
		return false, err
	}
	if db.isAt(place) {
		return isSerializable, nil
	}
	// The server may have restarted or failed over since the store last asked.
	err = db.retry(ctx, func(failures int) error {
		return db.run(ctx, failures, query{sql: ownTag + "SELECT " + placeSQL, each: db.notePlace})
	})
	if err == nil && !db.isAt(place) {
		return false, errOtherDatabase
	}
	return isSerializable, err
}
