package main

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemstore/idemstore/internal/pgtest"
)

var postgresWorkloads = []workload{
	{name: "replay-1", title: "Replay, 1 goroutine", goroutines: 1, replay: true},
	{name: "replay-64", title: "Replay, 64 goroutines", goroutines: 64, replay: true},
	{name: loneWrite, title: "Begin+Complete, 1 goroutine", goroutines: 1},
	{name: "write-8", title: "Begin+Complete, 8 goroutines", goroutines: 8},
	{name: "write-64", title: "Begin+Complete, 64 goroutines", goroutines: 64},
	{name: "write-512", title: "Begin+Complete, 512 goroutines", goroutines: maxGoroutines},
}

// poolSize is how many connections each side's pool may have.
const poolSize = 12

// comparePostgres sets idempg against hand-written SQL, on one scratch server.
func (r *runner) comparePostgres(ctx context.Context, out *report) (err error) {
	server, err := pgtest.Start()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.closeStores(), server.Close()) }()

	us, err := r.openFilled(ctx, onServer(server, "idempg", ours, openIdempg), r.records)
	if err != nil {
		return err
	}
	them, err := r.openFilled(ctx, onServer(server, "hand-written", rival, openHandWritten), r.records)
	if err != nil {
		return err
	}
	if err := errors.Join(server.Exec("VACUUM ANALYZE"), server.Exec("CHECKPOINT")); err != nil {
		return err
	}

	var versus [][]string
	var details report
	for _, w := range slices.DeleteFunc(slices.Clone(postgresWorkloads), func(w workload) bool { return !r.chose(w) }) {
		pair := r.postgresPair(w, us, them)
		if err := r.warm(ctx, pair); err != nil {
			return err
		}
		if err := r.interleave(ctx, pair); err != nil {
			return err
		}
		versus = append(versus, versusRow(w.title, pair[0], pair[1]))
		details.paragraph("## %s", w.title)
		details.details(pair)
	}

	out.heading("idempg and hand-written SQL", r)
	out.table(versusHeader, versus)
	if err := out.postgresSetup(ctx, us.store.(idempgStore)); err != nil {
		return err
	}
	out.WriteString(details.String())
	out.explainBytes()
	return nil
}

// onServer returns a kind of store that has a pool of its own on server.
func onServer(server *pgtest.Server, name string, role role, open func(*pgxpool.Pool) (store, error)) kind {
	return kind{name: name, role: role, open: func(string) (store, error) {
		config, err := pgxpool.ParseConfig(server.URL())
		if err != nil {
			return nil, err
		}
		config.MaxConns = poolSize
		pool, err := pgxpool.NewWithConfig(context.Background(), config)
		if err != nil {
			return nil, err
		}
		s, err := open(pool)
		if err != nil {
			pool.Close()
		}
		return s, err
	}}
}

func (r *runner) postgresPair(w workload, us, them *subject) []*series {
	ourLoad := us.writes(w.goroutines, resultSize)
	theirLoad := them.writes(w.goroutines, resultSize)
	if w.replay {
		ourLoad = replays(w.goroutines, r.records, us.once)
		theirLoad = replays(w.goroutines, r.records, them.store.(handWritten).plainSelect)
	}
	return []*series{
		{workload: w.name, name: us.kind.name, role: ours, subject: us, load: ourLoad},
		{workload: w.name, name: them.kind.name, role: rival, subject: them, load: theirLoad},
	}
}

func (r *report) postgresSetup(ctx context.Context, s idempgStore) error {
	var version string
	if err := s.pool.QueryRow(ctx, "SHOW server_version").Scan(&version); err != nil {
		return err
	}
	stats, err := s.store.Stats(ctx)
	if err != nil {
		return err
	}
	r.paragraph("PostgreSQL %s with its default, durable settings, over loopback, sharing the cores with its clients. "+
		"Each side has a pool of %d and prepared statements. The hand-written side claims with `INSERT … ON CONFLICT`, "+
		"completes with `UPDATE` and replays with a plain `SELECT`, in a table with no index but its key.", version, poolSize)
	r.paragraph("At the end idempg held %s records in %s bytes each, with indexes and the rows that vacuum had yet to free.",
		count(stats.Completed), count(stats.FileSize/stats.Completed))
	return nil
}
