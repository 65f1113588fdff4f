//go:build cgo

package main

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"path/filepath"
	"runtime"
	"time"

	"github.com/mattn/go-sqlite3"
)

const (
	sqlitePragmas = `PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA mmap_size=2000000000`
	sqliteSchema  = `PRAGMA cache_size=-1000000;
		CREATE TABLE IF NOT EXISTS keys (key TEXT PRIMARY KEY, expires INTEGER NOT NULL, result BLOB) WITHOUT ROWID`
	sqliteGet   = `SELECT result FROM keys WHERE key = ? AND expires > ?`
	sqliteClaim = `INSERT INTO keys VALUES (?, ?, NULL)
		ON CONFLICT DO UPDATE SET expires = excluded.expires, result = NULL WHERE expires <= ?`
	sqlitePut = `REPLACE INTO keys VALUES (?, ?, ?)`
)

func init() {
	sql.Register("tuned-sqlite", &sqlite3.SQLiteDriver{ConnectHook: func(c *sqlite3.SQLiteConn) error {
		_, err := c.Exec(sqlitePragmas, nil)
		return err
	}})
}

// Writers queue for one connection, which is quicker than SQLite's busy handler.
type sqliteStore struct {
	writer, readers *sql.DB
	get, claim, put *sql.Stmt
}

func openSQLite(dir string) (store, error) {
	path, err := filepath.Abs(filepath.Join(dir, "sqlite.db"))
	if err != nil {
		return nil, err
	}
	pool := func(size int) (*sql.DB, error) {
		db, err := sql.Open("tuned-sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: "_mutex=no"}).String())
		if err == nil {
			db.SetMaxOpenConns(size)
			db.SetMaxIdleConns(size)
		}
		return db, err
	}
	s := &sqliteStore{}
	s.writer, err = pool(1)
	if err != nil {
		return nil, err
	}
	s.readers, err = pool(runtime.GOMAXPROCS(0))
	if err != nil {
		return nil, errors.Join(err, s.writer.Close())
	}
	var errs [4]error
	_, errs[0] = s.writer.Exec(sqliteSchema)
	s.get, errs[1] = s.readers.Prepare(sqliteGet)
	s.claim, errs[2] = s.writer.Prepare(sqliteClaim)
	s.put, errs[3] = s.writer.Prepare(sqlitePut)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *sqliteStore) once(k key, work func(key) []byte) ([]byte, bool, error) {
	for {
		var result []byte
		now := time.Now()
		switch err := s.get.QueryRow(k.text, now.UnixNano()).Scan(&result); {
		case err == nil && result == nil:
			return nil, false, errClaimed
		case !errors.Is(err, sql.ErrNoRows):
			return result, err == nil, err
		}
		outcome, err := s.claim.Exec(k.text, now.Add(ttl).UnixNano(), now.UnixNano())
		if err != nil {
			return nil, false, err
		}
		if n, err := outcome.RowsAffected(); err != nil {
			return nil, false, err
		} else if n == 0 {
			continue // another caller came between the look-up and the claim
		}
		result = work(k)
		_, err = s.put.Exec(k.text, time.Now().Add(ttl).UnixNano(), result)
		return result, false, err
	}
}

// fill goes in random order: sorted keys would fill every page, and each later
// insert would split one.
func (s *sqliteStore) fill(ctx context.Context, n int) error {
	tx, err := s.writer.Begin()
	if err != nil {
		return err
	}
	defer tx.Rollback()
	put, expires := tx.Stmt(s.put), time.Now().Add(ttl).UnixNano()
	for i := range n {
		k := nthKey(i)
		if _, err := put.Exec(k.text, expires, k.result(resultSize)); err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	_, err = s.writer.Exec(`PRAGMA wal_checkpoint(RESTART)`)
	return err
}

func (s *sqliteStore) close() error { return errors.Join(s.readers.Close(), s.writer.Close()) }
