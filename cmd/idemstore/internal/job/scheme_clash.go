package job

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// schemes holds the schemes of a store's jobs of rows, by [ItemKeys.Job]. A damaged one is zero.
type schemes map[string]scheme

// RequireSameSchemes fails if a job is in both stores with different schemes, or with a damaged one. In a
// store with the records of both, the items that were done under one scheme would run again under the other.
func RequireSameSchemes(ctx context.Context, source, target *idemstore.Store) error {
	targetIsEmpty, err := isEmpty(ctx, target)
	if err != nil {
		return fmt.Errorf("reading the target: %w", err)
	}
	if targetIsEmpty {
		return nil // This spares the usual copy, to a new store, a second reading of the source.
	}
	inSource, err := schemesOf(ctx, source)
	if err != nil {
		return fmt.Errorf("reading the source: %w", err)
	}
	inTarget, err := schemesOf(ctx, target)
	if err != nil {
		return fmt.Errorf("reading the target: %w", err)
	}
	if err := inSource.addDamaged(ctx, source, inTarget); err != nil {
		return fmt.Errorf("reading the source: %w", err)
	}
	if err := inTarget.addDamaged(ctx, target, inSource); err != nil {
		return fmt.Errorf("reading the target: %w", err)
	}
	linesInSource, err := jobsOfLines(ctx, source, target, inTarget.missingFrom(inSource))
	if err != nil {
		return err
	}
	linesInTarget, err := jobsOfLines(ctx, target, source, inSource.missingFrom(inTarget))
	if err != nil {
		return err
	}

	clashing := slices.Concat(linesInSource, linesInTarget, inSource.differingFrom(inTarget))
	if len(clashing) == 0 {
		return nil
	}
	slices.Sort(clashing)
	var details strings.Builder
	for _, job := range clashing {
		fmt.Fprintf(&details, "  %s: in the source %s; in the target %s\n", quote.ShellWord(nameOf(job)), inSource.describe(job), inTarget.describe(job))
	}
	return fmt.Errorf("copied nothing, since the stores may know a job's items in different ways, and those that are done would then run again:\n%s"+
		"If such a job has no items in one of the stores, run forget --job NAME --all there, and copy again. Otherwise copy to a store of its own", details.String())
}

// isEmpty reports whether store has no record, not even a damaged one.
func isEmpty(ctx context.Context, store *idemstore.Store) (bool, error) {
	for _, err := range store.List(ctx, idemstore.Filter{}) {
		if errors.Is(err, idemstore.ErrCorrupt) {
			return false, nil
		}
		return false, err
	}
	return true, nil
}

// schemesOf returns the schemes that can be read.
func schemesOf(ctx context.Context, store *idemstore.Store) (schemes, error) {
	found := schemes{}
	for record, err := range store.List(ctx, idemstore.Filter{}) {
		if err != nil && !errors.Is(err, idemstore.ErrCorrupt) {
			return nil, err
		}
		keys := namedJobOf(record.Key)
		if keys.SchemeKey() != record.Key {
			continue
		}
		if stored, err := parseScheme(record.Key, record.Result); err == nil {
			found[keys.Job] = stored
		}
	}
	return found, nil
}

// addDamaged adds those of the other store's jobs whose scheme is damaged in store. It asks for each
// by its key, since a list does not name a damaged record.
func (s schemes) addDamaged(ctx context.Context, store *idemstore.Store, other schemes) error {
	for job := range other.missingFrom(s) {
		_, err := store.Get(ctx, ItemKeys{Job: job}.SchemeKey())
		switch {
		case err == nil, errors.Is(err, idemstore.ErrCorrupt): // After a repair, the record is there without its result.
			s[job] = scheme{}
		case !errors.Is(err, idemstore.ErrNotFound):
			return err
		}
	}
	return nil
}

// missingFrom returns the jobs that have no scheme in other.
func (s schemes) missingFrom(other schemes) map[string]bool {
	missing := map[string]bool{}
	for job := range s {
		if _, inBoth := other[job]; !inBoth {
			missing[job] = true
		}
	}
	return missing
}

// differingFrom returns the jobs that have a scheme in both, and not the same. Spelling counts,
// since only a list can show whether id and ID are one field.
func (s schemes) differingFrom(other schemes) []string {
	var jobs []string
	for job, own := range s {
		theirs, inBoth := other[job]
		same := slices.Equal(own.IDFields, theirs.IDFields) && own.Per == theirs.Per
		if inBoth && !same {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

// jobsOfLines returns those of the undecided jobs that are of lines in store, and takes them out of undecided.
func jobsOfLines(ctx context.Context, store, other *idemstore.Store, undecided map[string]bool) ([]string, error) {
	if len(undecided) == 0 {
		return nil, nil
	}
	var jobs []string
	for record, err := range store.List(ctx, idemstore.Filter{}) {
		if errors.Is(err, idemstore.ErrCorrupt) {
			continue
		}
		if err != nil {
			return nil, err
		}
		keys := namedJobOf(record.Key)
		if !undecided[keys.Job] {
			continue
		}
		if _, isItem := keys.Item(record); !isItem {
			continue
		}
		// A copy that was cut off can leave rows without their scheme.
		isRow, err := mayBeCopiedFrom(ctx, other, record)
		if err != nil {
			return nil, err
		}
		if !isRow {
			jobs = append(jobs, keys.Job)
			delete(undecided, keys.Job)
		}
	}
	return jobs, nil
}

// mayBeCopiedFrom reports whether store has record's key for the same command, or has it damaged.
func mayBeCopiedFrom(ctx context.Context, store *idemstore.Store, record idemstore.Record) (bool, error) {
	original, err := store.Get(ctx, record.Key)
	switch {
	case errors.Is(err, idemstore.ErrNotFound):
		return false, nil
	case errors.Is(err, idemstore.ErrCorrupt):
		return true, nil
	case err != nil:
		return false, err
	}
	return bytes.Equal(original.Fingerprint, record.Fingerprint), nil
}

// namedJobOf returns the keys of the job that key belongs to, if that is a job with a --key.
func namedJobOf(key string) ItemKeys {
	name, _, _ := strings.Cut(key, "/")
	return ItemKeys{Job: name + "/"}
}

// nameOf returns the --key of a job.
func nameOf(job string) string {
	escaped := strings.TrimSuffix(job, "/")
	name, err := url.PathUnescape(escaped)
	if err != nil {
		return escaped
	}
	return name
}

// describe says how the store knows a job's items.
func (s schemes) describe(job string) string {
	stored, isOfRows := s[job]
	switch {
	case !isOfRows:
		return describeID(nil)
	case stored.IDFields == nil:
		return "by id fields whose record is damaged"
	}
	return describeID(stored.IDFields) + ", " + describePer(stored.Per)
}
