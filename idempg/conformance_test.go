package idempg_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idempg"
	"github.com/idemstore/idemstore/internal/conformance"
	"github.com/idemstore/idemstore/internal/pgtest"
)

// oddDefaults are settings of a database on which nothing may depend.
var oddDefaults = []string{
	"default_transaction_isolation = serializable",
	"search_path = nowhere",
	"timezone = 'Pacific/Chatham'",
	"datestyle = 'SQL, DMY'",
	"intervalstyle = sql_standard",
	"bytea_output = escape",
	"synchronous_commit = off",
}

var queryModes = []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"}

// A setup is a way to reach a database.
type setup struct {
	mode     string
	pooled   bool
	defaults []string
}

func (s setup) String() string {
	return fmt.Sprintf("%s,pooled=%t,odd=%t", s.mode, s.pooled, s.defaults != nil)
}

// everySetup returns each query mode, directly and behind PgBouncer.
func everySetup() (setups []setup) {
	for _, mode := range queryModes {
		setups = append(setups, setup{mode, false, oddDefaults}, setup{mode, true, oddDefaults})
	}
	return setups
}

// TestConformance takes every setup only with -long. Without it, TestEverySetup
// gives the rest a shorter test.
func TestConformance(t *testing.T) {
	t.Parallel()
	setups := []setup{{"cache_statement", false, oddDefaults}, {"exec", true, oddDefaults}}
	if testing.Short() {
		setups = setups[:1]
	}
	if *long {
		setups = append(everySetup(), setup{mode: "cache_statement"})
	}
	for _, setup := range setups {
		t.Run(setup.String(), func(t *testing.T) {
			t.Parallel()
			url := pgtest.URL(t, setup.defaults...)
			admin := newPool(t, url+"&default_transaction_isolation=read%20committed")
			if setup.pooled {
				url = pgtest.Pooled(t, url)
			}
			pool := newPool(t, url+"&default_query_exec_mode="+setup.mode)
			conformance.Run(t, conformance.Backend{Peers: true, New: func() (conformance.Harness, error) {
				return &harness{pool: pool, admin: admin, schema: newSchemaName() + ` "$1'; --`}, nil
			}})
		})
	}
}

// A harness is a schema of its own.
type harness struct {
	pool, admin *pgxpool.Pool
	schema      string
}

func (h *harness) table(name string) string { return pgx.Identifier{h.schema, name}.Sanitize() }

func (h *harness) exec(sql string, args ...any) error {
	_, err := h.admin.Exec(bg, sql, args...)
	return err
}

// Open returns a store that a stall of the machine does not make give up on a write.
// Others would see such a claim until it is removed, and the suite allows for no outage.
func (h *harness) Open(opts idemstore.Options) (*idemstore.Store, error) {
	store, err := idempg.Open(bg, h.pool, &idempg.Options{Options: opts, Schema: h.schema, Grace: patience})
	if err == nil {
		idempg.SetSeeThrough(store, patience)
	}
	return store, err
}

func (h *harness) Now() time.Time { return time.Now() }

func (h *harness) Advance(d time.Duration) error {
	return h.exec("UPDATE "+h.table("keys")+" SET expires_at = expires_at - $1::bigint * interval '1 microsecond' WHERE expires_at IS NOT NULL", d.Microseconds())
}

// Kill lets the grace pass at once, and waits for the server to free the lock.
// Other stores are left to draw the conclusion.
func (h *harness) Kill(s *idemstore.Store) error {
	id := idempg.OwnerID(s)
	idempg.Vanish(s)
	return h.exec("UPDATE "+h.table("owners")+" SET grace = '0' WHERE id = $1 AND pg_advisory_xact_lock($1)::text = ''", id)
}

func (h *harness) FeignDeath(s *idemstore.Store) error {
	return h.exec("DELETE FROM "+h.table("owners")+" WHERE id = $1", idempg.OwnerID(s))
}

func (h *harness) Upkeep(*idemstore.Store) error {
	return h.exec("VACUUM ANALYZE " + h.table("keys") + ", " + h.table("steps"))
}

func (h *harness) Close() error {
	return h.exec("DROP SCHEMA IF EXISTS " + pgx.Identifier{h.schema}.Sanitize() + " CASCADE")
}
