package job

import (
	"context"
	"errors"
	"iter"
	"net/url"
	"strings"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemkey"
)

const (
	hashDigits  = 64   // in the result of idemkey.Hash
	maxNoteSize = 4096 // the store's limit
)

// ItemKeys are the keys of the items of one [Each].
type ItemKeys struct {
	Job    string // the start of every key of the job
	Period string // empty if there is none
}

// Prefix returns the start of the keys.
func (k ItemKeys) Prefix() string {
	if k.Period == "" {
		return k.Job
	}
	return k.Job + idemkey.Join(k.Period)
}

// Key returns the key of the item with the given text.
func (k ItemKeys) Key(text string) string { return itemKey(k.Prefix(), text) }

// textToKeep returns an item's text if its key is too short to hold it, and else nil.
func (k ItemKeys) textToKeep(text string) []byte {
	if len(k.Prefix())+len(idemkey.Join(text)) <= idemstore.MaxKeySize {
		return nil
	}
	return []byte(text)
}

// A StoredItem is the record of an item.
type StoredItem struct {
	idemstore.Record
	Period string
	Text   string
	Cut    bool // Text is only the start: the rest is neither in the key nor in the record
}

// Item returns the item that record is of. It reports false for the other records whose keys start
// like an item's: the job's own, and those of `idemstore run` and of other programs.
func (k ItemKeys) Item(record idemstore.Record) (StoredItem, bool) {
	rest, inJob := strings.CutPrefix(record.Key, k.Job)
	rest, isJoined := strings.CutSuffix(rest, "/")
	if !inJob || !isJoined || record.ResultDropped {
		return StoredItem{}, false
	}
	item := StoredItem{Record: record}
	if first, after, ok := strings.Cut(rest, "/"); ok && periodName.MatchString(first) {
		item.Period = first
		rest = after
	}
	keys := ItemKeys{Job: k.Job, Period: item.Period}
	escaped, hash, isLong := strings.Cut(rest, "/")
	text, err := url.PathUnescape(escaped)
	if err != nil || text == "" {
		return StoredItem{}, false
	}

	kept := string(record.Result) + string(record.Note) // A record never has both.
	switch {
	case !isLong:
		item.Text = text
		return item, kept == "" && keys.Key(text) == record.Key
	case kept != "":
		item.Text = kept
		return item, keys.Key(kept) == record.Key
	}
	item.Text = text
	item.Cut = true
	return item, len(text) == maxLabel && len(hash) == hashDigits
}

// List yields the items in a state, or in any if that is zero. If k has no period, it yields those of
// every period too. Errors are as from [idemstore.Store.List].
func (k ItemKeys) List(ctx context.Context, store *idemstore.Store, state idemstore.State) iter.Seq2[StoredItem, error] {
	return func(yield func(StoredItem, error) bool) {
		for record, err := range store.List(ctx, idemstore.Filter{Prefix: k.Prefix(), State: state}) {
			item, ok := k.Item(record)
			if err == nil && (!ok || k.Period != "" && item.Period != k.Period) {
				continue
			}
			if !yield(item, err) {
				return
			}
		}
	}
}

// hasItems reports whether the job has a readable item, in any period.
func (k ItemKeys) hasItems(ctx context.Context, store *idemstore.Store) (bool, error) {
	for _, err := range (ItemKeys{Job: k.Job}).List(ctx, store, 0) {
		if !errors.Is(err, idemstore.ErrCorrupt) {
			return err == nil, err
		}
	}
	return false, nil
}

// ResolvedResult returns the result with which to mark a record as done. That is none, unless its note
// says whose it is: completion drops the note, so the result has to say it from then on.
func ResolvedResult(record idemstore.Record) []byte {
	if string(record.Note) == runNote {
		return []byte(transcriptHeader)
	}
	if len(record.Note) > 0 && strings.HasSuffix(record.Key, idemkey.Join(idemkey.Hash(record.Note))) {
		return record.Note
	}
	return nil
}
