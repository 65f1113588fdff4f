// Package transfer copies the records of one store into another, whatever their back ends.
package transfer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/bridge"
)

// One commit of the target holds at most this many records, and stops growing at this many bytes.
const (
	maxBatchRecords = 1000
	maxBatchBytes   = 8 << 20
)

// A Report says what became of the source's records.
type Report struct {
	Copied int
	// Same counts the records that the target had already.
	Same int
	// Different counts the keys for which the target has another record, which it keeps.
	Different int
	// Unreadable counts the records that are damaged, or whose key was lost before a repair.
	Unreadable int
	// HasData is set if the source has data of transactions, which is not copied.
	HasData bool
}

// A LiveClaimError reports work that is running on the source. Its outcome would miss the copy.
type LiveClaimError struct {
	Key string
}

func (e *LiveClaimError) Error() string { return "the source has a key in progress" }

// RequireIdle returns a [*LiveClaimError] if source has a live claim.
func RequireIdle(ctx context.Context, source *idemstore.Store) error {
	for record, err := range source.List(ctx, idemstore.Filter{State: idemstore.InProgress}) {
		switch {
		case err == nil:
			return &LiveClaimError{record.Key}
		case !errors.Is(err, idemstore.ErrCorrupt): // Copy counts those.
			return err
		}
	}
	return nil
}

// Copy adds source's records to target, except where target has the key already. It calls onDifferent
// for each key whose two records differ. After an error, the report says how far it got.
func Copy(ctx context.Context, source, target *idemstore.Store, onDifferent func(key string)) (Report, error) {
	c := &copier{source: bridge.BackendOf(source), target: bridge.BackendOf(target), onDifferent: onDifferent}
	if err := c.copyRecords(ctx); err != nil {
		return c.report, err
	}
	unnamed, err := countUnnamed(ctx, c.source)
	if err != nil {
		return c.report, err
	}
	c.report.Unreadable += unnamed
	c.report.HasData, err = hasData(ctx, source)
	if err != nil {
		return c.report, err
	}
	return c.report, RequireIdle(ctx, source)
}

type copier struct {
	source, target backend.Backend
	onDifferent    func(key string)
	report         Report

	batch      []backend.Write
	batchBytes int
}

func (c *copier) copyRecords(ctx context.Context) error {
	for row, err := range c.source.List(ctx, "", backend.Absent) {
		var steps []backend.Step
		if err == nil && row.State != backend.Completed && len(row.StepNames) > 0 {
			row, steps, err = c.source.GetWithSteps(ctx, row.Key)
		}
		switch {
		case errors.Is(err, idemstore.ErrCorrupt):
			c.report.Unreadable++
		case err != nil:
			return fmt.Errorf("reading the source: %w", err)
		case row.State == backend.InProgress:
			return &LiveClaimError{row.Key}
		case row.State != backend.Absent:
			c.add(&row, steps)
		}
		if len(c.batch) < maxBatchRecords && c.batchBytes < maxBatchBytes {
			continue
		}
		if err := c.commit(ctx); err != nil {
			return err
		}
	}
	return c.commit(ctx)
}

func (c *copier) add(row *backend.Row, steps []backend.Step) {
	write := backend.Write{
		Key:       row.Key,
		Action:    backend.Put,
		If:        backend.IfAbsent,
		Content:   row.Content,
		ExpiresIn: row.ExpiresIn,
		Steps:     steps,
	}
	if row.State != backend.Completed {
		write.Content.StepNames = nil // The steps carry their names.
	}
	c.batch = append(c.batch, write)
	c.batchBytes += len(row.Result)
	for _, step := range steps {
		c.batchBytes += len(step.Value)
	}
}

func (c *copier) commit(ctx context.Context) error {
	writes := c.batch
	c.batch, c.batchBytes = nil, 0
	if len(writes) == 0 {
		return nil
	}
	results := make([]backend.Result, len(writes))
	c.target.Commit(ctx, writes, results)
	for i, result := range results {
		if result.Err != nil {
			return fmt.Errorf("writing the target: %w", result.Err)
		}
		if !result.Conflict {
			c.report.Copied++
			continue
		}
		same, err := c.targetHas(ctx, &writes[i], &result.Row)
		switch {
		case err != nil:
			return fmt.Errorf("reading the target: %w", err)
		case same:
			c.report.Same++
		default:
			c.report.Different++
			c.onDifferent(writes[i].Key)
		}
	}
	return nil
}

// targetHas reports whether found would answer every call as the record in write does. Times and the
// count of attempts are not compared.
func (c *copier) targetHas(ctx context.Context, write *backend.Write, found *backend.Row) (bool, error) {
	want := &write.Content
	if found.State != want.State || found.ResultDropped != want.ResultDropped || !bytes.Equal(found.Result, want.Result) ||
		!bytes.Equal(found.Fingerprint, want.Fingerprint) || !bytes.Equal(found.Note, want.Note) {
		return false, nil
	}
	if want.State == backend.Completed || len(write.Steps) == 0 {
		return slices.Equal(found.StepNames, want.StepNames), nil
	}
	_, steps, err := c.target.GetWithSteps(ctx, write.Key)
	return slices.EqualFunc(steps, write.Steps, sameStep), err
}

func sameStep(a, b backend.Step) bool {
	return a.Name == b.Name && a.ValueDropped == b.ValueDropped && bytes.Equal(a.Value, b.Value)
}

// countUnnamed counts the records that a repair left without a key, which no list shows.
func countUnnamed(ctx context.Context, source backend.Backend) (int, error) {
	file, ok := source.(backend.Maintainer)
	if !ok {
		return 0, nil
	}
	return file.CountUnnamed(ctx)
}

func hasData(ctx context.Context, source *idemstore.Store) (found bool, err error) {
	err = source.View(ctx, func(tx *idemstore.Tx) error {
		for range tx.Range("") {
			found = true
			break
		}
		return nil
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return false, nil
	}
	return found, err
}
