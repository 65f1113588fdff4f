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

// A scheme is how a job makes the keys of its items. Under another scheme, every item would be new.
//
// A job of rows keeps its scheme in a record of its own. A job of lines has the zero scheme and no
// such record, so it is known by having items without one, as the first release left them too.
type scheme struct {
	IDFields []string `json:"id"`
	Per      string   `json:"per,omitempty"` // the unit of the periods, if there are any
}

func (s scheme) isOfRows() bool { return s.IDFields != nil }

func parseScheme(key string, result []byte) (scheme, error) {
	var s scheme
	if err := json.Unmarshal(result, &s); err != nil || len(s.IDFields) == 0 {
		return scheme{}, fmt.Errorf("%s should hold the job's id fields, and holds something else; choose another --key", quote.Key(key))
	}
	return s, nil
}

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

func describePer(per string) string {
	if per == "" {
		return "without --per"
	}
	return "with --per " + per
}

// SchemeKey returns the key of the record of the job's scheme.
func (k ItemKeys) SchemeKey() string { return k.Job + schemeSuffix }

// IsSchemeKey reports whether key is that of some job's scheme.
func IsSchemeKey(key string) bool { return strings.HasSuffix(key, "/"+schemeSuffix) }

// CoversJobOf reports whether prefix covers every item of the job whose scheme has the given key.
func CoversJobOf(prefix, schemeKey string) bool {
	return strings.HasPrefix(strings.TrimSuffix(schemeKey, schemeSuffix), prefix)
}

// IDFields returns the job's id fields, or nil if it has none.
func (k ItemKeys) IDFields(ctx context.Context, store *idemstore.Store) ([]string, error) {
	stored, err := k.storedScheme(ctx, store)
	return stored.IDFields, err
}

// storedScheme returns the zero scheme for a job of lines, and for a new job.
func (k ItemKeys) storedScheme(ctx context.Context, store *idemstore.Store) (scheme, error) {
	record, err := store.Get(ctx, k.SchemeKey())
	if errors.Is(err, idemstore.ErrNotFound) {
		return scheme{}, nil
	}
	if err != nil {
		return scheme{}, err
	}
	return parseScheme(record.Key, record.Result)
}

func (e Each) scheme() scheme {
	s := scheme{IDFields: e.Source.idFields()}
	if s.isOfRows() && e.Keys.Period != "" {
		s.Per = UnitOf(e.Keys.Period).String()
	}
	return s
}

// checkScheme fails unless the job is new or has had the same scheme.
func (e Each) checkScheme(ctx context.Context, store *idemstore.Store) error {
	before, err := e.Keys.storedScheme(ctx, store)
	if err != nil {
		return err
	}
	if e.scheme().isOfRows() && !before.isOfRows() {
		return e.refuseJobOfLines(ctx, store)
	}
	refusal := e.refuseChange(before)
	if refusal == nil {
		return nil
	}
	hasItems, err := e.Keys.hasItems(ctx, store)
	if err != nil {
		return err
	}
	if hasItems {
		return refusal
	}
	return fmt.Errorf("%w.\nThe job has no items now, so forget --job NAME --all would let it start afresh", refusal)
}

// refuseJobOfLines fails if a job that was found without a scheme has lines.
func (e Each) refuseJobOfLines(ctx context.Context, store *idemstore.Store) error {
	hasItems, err := e.Keys.hasItems(ctx, store)
	if !hasItems {
		return err
	}
	// The item may be a row of another process that has just started the job.
	before, err := e.Keys.storedScheme(ctx, store)
	if err != nil {
		return err
	}
	return e.refuseChange(before)
}

// RememberScheme records the scheme of a new job of rows. Of processes that race with different ones, one wins.
func (e Each) RememberScheme(ctx context.Context, store *idemstore.Store) error {
	if !e.scheme().isOfRows() || e.Source.length() == 0 {
		return nil
	}
	result, err := json.Marshal(e.scheme())
	if err != nil {
		return err
	}
	row, err := bridge.Change(ctx, store, e.Keys.SchemeKey(), func(row *backend.Row) (backend.Write, error) {
		if row.State != backend.Absent {
			return backend.Write{}, idemstore.ErrCompleted
		}
		return completedWrite(row, backend.Content{TTL: idemstore.Forever, Result: result}, idemstore.Forever), nil
	})
	if !errors.Is(err, idemstore.ErrCompleted) {
		return err
	}
	before, err := parseScheme(e.Keys.SchemeKey(), row.Result)
	if err != nil {
		return err
	}
	return e.refuseChange(before)
}

// refuseChange fails if the job's items had other keys under the scheme before.
func (e Each) refuseChange(before scheme) error {
	now := e.scheme()
	same, err := e.hasIDFields(before.IDFields)
	if err != nil {
		return err
	}
	if !same {
		return &IDFieldsError{Before: before.IDFields, Now: now.IDFields}
	}
	if before.Per != now.Per {
		return fmt.Errorf("the job has run %s; running it %s would make every row new, and run it again. If you mean that, choose a new --key",
			describePer(before.Per), describePer(now.Per))
	}
	return nil
}

// hasIDFields reports whether fields name the list's id fields. They may be spelt otherwise, unless
// the list has fields of both spellings.
func (e Each) hasIDFields(fields []string) (bool, error) {
	own := e.Source.idFields()
	if slices.Equal(fields, own) {
		return true, nil
	}
	if !slices.EqualFunc(fields, own, func(a, b string) bool { return rows.FoldName(a) == rows.FoldName(b) }) {
		return false, nil
	}
	hasTwin, err := e.Source.hasTwinOfID()
	return !hasTwin, err
}
