package job

import (
	"context"
	"fmt"
	"iter"
	"sync"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/list"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/rows"
)

// Rows is a [Source] whose items are known by their id fields.
type Rows struct {
	name     string
	list     rows.List
	template list.RowTemplate
	findTwin func() (bool, error) // reads the list through, the first time

	count     int
	standings []standing  // by line
	index     *rows.Index // until the list has been compared with the store
}

// ReadRows reads a list through, so that a bad one is refused before anything runs.
func ReadRows(file *list.Copy, format rows.Format, idFields []string, template list.RowTemplate) (*Rows, error) {
	r := &Rows{
		name:     file.Name,
		list:     rows.List{Source: file, Format: format, IDFields: idFields, Fields: template.Fields},
		template: template,
		index:    &rows.Index{},
	}
	r.findTwin = sync.OnceValues(r.list.HasTwinOfID)
	for row, err := range r.list.Rows() {
		if err == nil {
			err = r.add(row)
		}
		if err != nil {
			return nil, r.refuse(err)
		}
	}
	if err := file.CheckWhole(); err != nil {
		return nil, r.refuse(err)
	}
	return r, nil
}

func (r *Rows) refuse(fault error) error {
	return fmt.Errorf("%s, %w; nothing was run", r.name, fault)
}

func (r *Rows) add(row rows.Row) error {
	args, err := r.template.Expand(row.Cells)
	if err != nil {
		return &rows.Error{Line: row.Line, Err: err}
	}
	first, err := r.index.Add(row, digestOf(rowFingerprint(args)))
	if err != nil {
		return err
	}
	r.count++
	for len(r.standings) <= row.Line {
		r.standings = append(r.standings, standingNew)
	}
	if !first {
		r.standings[row.Line] = standingFinished
	}
	return nil
}

func (r *Rows) length() int { return r.count }

func (*Rows) isTyped() bool { return false }

func (r *Rows) idFields() []string { return r.list.IDFields }

func (r *Rows) hasTwinOfID() (bool, error) { return r.findTwin() }

func (r *Rows) compare(ctx context.Context, store *idemstore.Store, keys ItemKeys) error {
	var first *rows.Alteration
	for stored, err := range storedItems(ctx, store, keys) {
		if err != nil {
			return err
		}
		if line, same, ok := r.index.Find(stored.Text, stored.Fingerprint); ok {
			r.standings[line] = standing{known: true, state: stored.State, changed: !same}
			continue
		}
		id, err := rows.ParseID(stored.Text, len(r.list.IDFields))
		if err != nil {
			continue // No row could have it, altered or not.
		}
		for _, altered := range r.index.Altered(id) {
			if first != nil && first.Line <= altered.Line {
				continue
			}
			// If the job knows 7 as well as 007, they are two items.
			own, err := lookUp(ctx, store, Identity{Key: keys.Key(altered.ID.String())})
			if err != nil {
				return err
			}
			if own == standingNew {
				first = &altered
			}
		}
	}
	r.index = nil
	if first != nil {
		return r.refuse(first.Err())
	}
	return nil
}

func (r *Rows) items(_ context.Context, warn notef) iter.Seq2[item, error] {
	return func(yield func(item, error) bool) {
		if r.count == 0 {
			warn("the list is empty")
		}
		for row, err := range r.list.Rows() {
			var it item
			if err == nil {
				it, err = r.newItem(row)
			}
			if !yield(it, err) {
				return
			}
		}
	}
}

func (r *Rows) newItem(row rows.Row) (item, error) {
	it := item{Item: list.Item{Text: row.ID.String(), Position: row.Line}, standing: r.standings[row.Line]}
	if it.standing == standingFinished {
		return it, nil
	}
	args, err := r.template.Expand(row.Cells)
	it.args = args
	it.fingerprint = rowFingerprint(args)
	return it, err
}
