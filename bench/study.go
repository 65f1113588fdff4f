package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/idemstore/idemstore"
)

// studies are the workloads that reopen, share or crash a store, and so need stores
// of their own. Those that add the most records come last.
var studies = []struct {
	name string
	run  func(*study, context.Context) error
}{
	{"new-store", (*study).newStore},
	{"list", (*study).list},
	{"cold-replay", (*study).coldReplay},
	{"open", (*study).openClosed},
	{"share-lone", (*study).loneSharer},
	{"share-crowd", (*study).crowd},
	{"heap", (*study).heap},
	{"open-full-log", (*study).openFullLog},
}

// A study gathers the results of the studies.
type study struct {
	*runner
	filled  map[idemstore.Options]*subject
	versus  [][]string
	figures [][]string
	body    report
}

func (r *runner) study(ctx context.Context, out *report) error {
	if !slices.Contains(r.stores, "idemstore") {
		return nil
	}
	st := &study{runner: r, filled: map[idemstore.Options]*subject{}}
	for _, one := range studies {
		if !slices.Contains(r.workloads, one.name) {
			continue
		}
		r.logf("workload %s", one.name)
		if err := one.run(st, ctx); err != nil {
			return fmt.Errorf("%s: %w", one.name, err)
		}
	}
	if st.figures != nil {
		out.paragraph("## Opening, listing and size")
		out.table([]string{"Measure", ">Figure"}, st.figures)
	}
	if st.versus != nil {
		out.paragraph("## Cold and shared stores")
		out.table(versusHeader, st.versus)
	}
	fmt.Fprint(out, st.body.String())
	return r.closeStores()
}

// filledStore returns an open, filled store with those options. Later studies get the same one.
func (st *study) filledStore(ctx context.Context, opts idemstore.Options) (s *subject, err error) {
	if st.filled[opts] == nil {
		st.filled[opts], err = st.openFilled(ctx, tuned(opts), st.records)
	}
	return st.filled[opts], err
}

func (st *study) addFigure(measure, figure string) {
	st.figures = append(st.figures, []string{measure, figure})
}

// runVersus gives a group its turns, and reports the first against each of the others.
func (st *study) runVersus(ctx context.Context, title string, group ...*series) error {
	if err := st.interleave(ctx, group); err != nil {
		return err
	}
	for _, other := range group[1:] {
		st.versus = append(st.versus, versusRow(title, group[0], other))
	}
	st.body.paragraph("## %s", title)
	st.body.details(group)
	return nil
}
