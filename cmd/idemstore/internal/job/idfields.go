package job

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/rows"
	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/bridge"
)

// A job of rows keeps its id fields in a record of its own. A job of lines has none, so it is known
// by having items without that record, as the first release left them too.

// An IDFieldsError refuses to know a job's items by other fields than before.
type IDFieldsError struct {
	Before, Now []string // nil for whole lines
}

func (e *IDFieldsError) Error() string {
	return fmt.Sprintf("the job knows its items %s; knowing them %s would make every one new, and run it again", describeID(e.Before), describeID(e.Now))
}

func describeID(fields []string) string {
	if fields == nil {
		return "as whole lines, without --id"
	}
	description := "by"
	for _, field := range fields {
		description += " --id " + quote.ShellWord(field)
	}
	return description
}

// IDFieldsKey returns the key of the record of the job's id fields.
func (k ItemKeys) IDFieldsKey() string { return k.Job + idFieldsSuffix }

// IsIDFieldsKey reports whether key is that of some job's id fields.
func IsIDFieldsKey(key string) bool { return strings.HasSuffix(key, "/"+idFieldsSuffix) }

// CoversJobOf reports whether prefix covers every item of the job that has the given key of id fields.
func CoversJobOf(prefix, idFieldsKey string) bool {
	return strings.HasPrefix(strings.TrimSuffix(idFieldsKey, idFieldsSuffix), prefix)
}

// IDFields returns the job's id fields, or nil if it has none.
func (k ItemKeys) IDFields(ctx context.Context, store *idemstore.Store) ([]string, error) {
	record, err := store.Get(ctx, k.IDFieldsKey())
	if errors.Is(err, idemstore.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return parseIDFields(record.Key, record.Result)
}

func parseIDFields(key string, result []byte) ([]string, error) {
	var fields []string
	if err := json.Unmarshal(result, &fields); err != nil || len(fields) == 0 {
		return nil, fmt.Errorf("%s should hold the job's id fields, and holds something else; choose another --key", quote.Key(key))
	}
	return fields, nil
}

// checkIDFields refuses fields, which are nil for lines, unless the job is new or has the same.
func (k ItemKeys) checkIDFields(ctx context.Context, store *idemstore.Store, fields []string) error {
	before, err := k.IDFields(ctx, store)
	if err != nil {
		return err
	}
	if before != nil || fields == nil {
		return compareIDFields(before, fields)
	}
	_, hasItems, err := k.firstItem(ctx, store)
	if !hasItems {
		return err
	}
	// The item may be a row of another process that has just started the job.
	before, err = k.IDFields(ctx, store)
	if err != nil {
		return err
	}
	return compareIDFields(before, fields)
}

func compareIDFields(before, now []string) error {
	if !slices.EqualFunc(before, now, func(a, b string) bool { return rows.FoldName(a) == rows.FoldName(b) }) {
		return &IDFieldsError{Before: before, Now: now}
	}
	return nil
}

// rememberIDFields records the fields of a new job. Of processes that race with different ones, one wins.
func (k ItemKeys) rememberIDFields(ctx context.Context, store *idemstore.Store, fields []string) error {
	result, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	row, err := bridge.Change(ctx, store, k.IDFieldsKey(), func(row *backend.Row) (backend.Write, error) {
		if row.State != backend.Absent {
			return backend.Write{}, idemstore.ErrCompleted
		}
		return completedWrite(row, backend.Content{TTL: idemstore.Forever, Result: result}, idemstore.Forever), nil
	})
	if !errors.Is(err, idemstore.ErrCompleted) {
		return err
	}
	before, err := parseIDFields(k.IDFieldsKey(), row.Result)
	if err != nil {
		return err
	}
	return compareIDFields(before, fields)
}
