package job

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// schemes holds the schemes of a store's jobs of rows, by [ItemKeys.Job]. An unreadable one is zero.
type schemes map[string]scheme

// RequireSameSchemes fails if a job is in both stores with different schemes. In a store with the
// records of both, the items that were done under one scheme would run again under the other.
func RequireSameSchemes(ctx context.Context, source, target *idemstore.Store) error {
	inSource, err := schemesOf(ctx, source)
	if err != nil {
		return fmt.Errorf("reading the source: %w", err)
	}
	inTarget, err := schemesOf(ctx, target)
	if err != nil {
		return fmt.Errorf("reading the target: %w", err)
	}
	linesInSource, err := jobsWithOwnItems(ctx, source, target, inTarget.missingFrom(inSource))
	if err != nil {
		return err
	}
	linesInTarget, err := jobsWithOwnItems(ctx, target, source, inSource.missingFrom(inTarget))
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
		fmt.Fprintf(&details, "  %s: in the source %s; in the target %s\n", quote.ShellWord(nameOf(job)), inSource[job].describe(), inTarget[job].describe())
	}
	return fmt.Errorf("copied nothing, since the stores know a job's items in different ways, and those that are done would run again:\n%s"+
		"Record them in one store with each --mark-done, run forget --job NAME --all on the other, and copy again", details.String())
}

func schemesOf(ctx context.Context, store *idemstore.Store) (schemes, error) {
	found := schemes{}
	for record, err := range store.List(ctx, idemstore.Filter{}) {
		if err != nil && !errors.Is(err, idemstore.ErrCorrupt) {
			return nil, err
		}
		if keys := namedJobOf(record.Key); keys.SchemeKey() == record.Key {
			found[keys.Job], _ = parseScheme(record.Key, record.Result) // Each refuses to run a job whose scheme is unreadable.
		}
	}
	return found, nil
}

// missingFrom returns the readable schemes of the jobs for which other has none.
func (s schemes) missingFrom(other schemes) schemes {
	missing := schemes{}
	for job, own := range s {
		if _, found := other[job]; own.isOfRows() && !found {
			missing[job] = own
		}
	}
	return missing
}

// differingFrom returns the jobs that have a readable scheme in both, and not the same. Spelling counts,
// since only a list can show whether id and ID are one field.
func (s schemes) differingFrom(other schemes) []string {
	var jobs []string
	for job, own := range s {
		theirs := other[job]
		same := slices.Equal(own.IDFields, theirs.IDFields) && own.Per == theirs.Per
		if own.isOfRows() && theirs.isOfRows() && !same {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

// jobsWithOwnItems returns those of the given jobs that have an item in store which other lacks.
// Items that both have don't count, since a copy that was cut off can leave rows without their scheme.
func jobsWithOwnItems(ctx context.Context, store, other *idemstore.Store, jobs schemes) ([]string, error) {
	if len(jobs) == 0 {
		return nil, nil
	}
	found := map[string]bool{}
	for record, err := range store.List(ctx, idemstore.Filter{}) {
		if errors.Is(err, idemstore.ErrCorrupt) {
			continue
		}
		if err != nil {
			return nil, err
		}
		keys := namedJobOf(record.Key)
		if _, wanted := jobs[keys.Job]; !wanted || found[keys.Job] {
			continue
		}
		if _, isItem := keys.Item(record); !isItem {
			continue
		}
		_, err = other.Get(ctx, record.Key)
		switch {
		case errors.Is(err, idemstore.ErrNotFound):
			found[keys.Job] = true
		case err != nil && !errors.Is(err, idemstore.ErrCorrupt):
			return nil, err
		}
	}
	return slices.Collect(maps.Keys(found)), nil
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

func (s scheme) describe() string {
	if !s.isOfRows() {
		return describeID(nil)
	}
	return describeID(s.IDFields) + ", " + describePer(s.Per)
}
