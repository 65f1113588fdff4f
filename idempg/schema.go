package idempg

import (
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed" // for tables.sql
	"encoding/binary"
	"fmt"
	"io/fs"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
)

//go:embed tables.sql
var createTables string

const (
	// schemaVersion is what createTables puts in idemstore_version.
	schemaVersion = 1
	// maxNameSize is where PostgreSQL would silently cut a name.
	maxNameSize = 63
)

// DDL returns the SQL with which [Open] creates the named schema and its tables,
// for those who migrate with their own tools. An empty name means the default.
func DDL(schema string) (string, error) {
	s, err := newSchema(schema)
	if err != nil {
		return "", err
	}
	return s.qualify("CREATE SCHEMA IF NOT EXISTS {schema};\n\n" + createTables), nil
}

// A schema is the checked name of the place for a store's tables.
type schema struct {
	name   string
	quoted string
}

func newSchema(name string) (schema, error) {
	name = cmp.Or(name, defaultSchema)
	switch {
	case len(name) > maxNameSize:
		return schema{}, fmt.Errorf("idempg: the schema's name has %d bytes, and the limit is %d", len(name), maxNameSize)
	case !utf8.ValidString(name), strings.ContainsFunc(name, unicode.IsControl):
		return schema{}, fmt.Errorf("idempg: the schema's name %q is not printable text", name)
	case strings.HasPrefix(name, "pg_"):
		return schema{}, fmt.Errorf("idempg: the schema's name %q starts with pg_, which PostgreSQL reserves", name)
	}
	return schema{name: name, quoted: pgx.Identifier{name}.Sanitize()}, nil
}

func (s schema) qualify(sql string) string { return strings.ReplaceAll(sql, "{schema}", s.quoted) }

// keyLock returns the advisory lock that every writer of key takes. It is even.
// A caller's transaction also takes the next, to show that it may be slow.
func (s schema) keyLock(key string) int64 {
	sum := sha256.Sum256([]byte(s.name + "\x00" + key))
	return int64(binary.BigEndian.Uint64(sum[:]) &^ 1)
}

// These locks are no key's, since a key is never empty.
func (s schema) migrationLock() int64 { return s.keyLock("") }
func (s schema) burialLock() int64    { return s.keyLock("") + 1 }

// prepare checks the schema's version, and first creates it if that is allowed.
// It runs no DDL on a schema that is ready, since the role may have no right to.
func (s schema) prepare(ctx context.Context, conn *pgx.Conn, mayCreate bool) error {
	found, err := s.find(ctx, conn)
	switch {
	case err != nil:
		return err
	case found.tables:
	case !mayCreate:
		return fmt.Errorf("it holds no store: %w", fs.ErrNotExist)
	default:
		if err := s.create(ctx, conn); err != nil {
			return fmt.Errorf("create the tables (a role that may not needs another to run idempg.DDL): %w", err)
		}
	}
	var version int
	sql := s.qualify("SELECT coalesce(max(version), 0) FROM {schema}.idemstore_version")
	if err := conn.QueryRow(ctx, sql, pgx.QueryExecModeExec).Scan(&version); err != nil {
		return fmt.Errorf("read its version: %w", err)
	}
	switch {
	case version > schemaVersion:
		return fmt.Errorf("it has version %d, which is newer than this program's %d: upgrade idemstore", version, schemaVersion)
	case version < schemaVersion:
		return fmt.Errorf("the table idemstore_version lacks the row for version %d, which idempg.DDL inserts", schemaVersion)
	}
	return nil
}

// presence says which parts of a store exist.
type presence struct {
	schema, tables bool
}

func (s schema) find(ctx context.Context, conn *pgx.Conn) (found presence, err error) {
	const sql = `
		SELECT count(n.oid) > 0, count(c.oid) > 0
		FROM pg_catalog.pg_namespace n
		LEFT JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = 'idemstore_version'
		WHERE n.nspname = $1`
	err = conn.QueryRow(ctx, sql, pgx.QueryExecModeExec, s.name).Scan(&found.schema, &found.tables)
	return found, err
}

// create takes a lock first, since racing CREATE statements fail even with IF NOT EXISTS.
func (s schema) create(ctx context.Context, conn *pgx.Conn) error {
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		lock := fmt.Sprintf("SET LOCAL idle_in_transaction_session_timeout = '30s'; SELECT pg_advisory_xact_lock(%d)", s.migrationLock())
		if _, err := tx.Exec(ctx, lock); err != nil {
			return err
		}
		found, err := s.find(ctx, conn)
		if err != nil || found.tables {
			return err
		}
		sql := createTables
		if !found.schema {
			sql = "CREATE SCHEMA {schema};\n" + sql
		}
		return conn.PgConn().Exec(ctx, s.qualify(sql)).Close()
	})
}
