package job

import (
	"context"
	"crypto/sha256"
	"iter"
	"strings"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/list"
)

// minLinesToCompare is the length from which a list is compared with the whole job at once. A
// shorter one is quicker to look up line by line, since a file's List reads every record.
const minLinesToCompare = 1000

// Lines is a [Source] whose items are known by their text.
type Lines struct {
	list        *list.List
	template    list.Template
	fingerprint []byte
	quiet       bool

	standings map[textHash]standing // of the stored items, and of those that have been yielded
	compared  bool
}

// A textHash stands for an item in a few bytes, however long that is.
type textHash [16]byte

func hashText(text string) textHash {
	sum := sha256.Sum256([]byte(text))
	return textHash(sum[:])
}

// NewLines returns the source that runs template for each of items. quiet leaves out the lesser warnings.
func NewLines(items *list.List, template list.Template, quiet bool) *Lines {
	return &Lines{
		list: items, template: template, fingerprint: linesFingerprint(template), quiet: quiet,
		standings: map[textHash]standing{},
	}
}

func (l *Lines) length() int { return l.list.Length }

func (l *Lines) isTyped() bool { return l.list.IsTyped() }

func (*Lines) idFields() []string { return nil }

func (*Lines) hasTwinOfID() (bool, error) { return false, nil }

// compare leaves a pipe alone, whose lines may come long after what is stored now has expired.
func (l *Lines) compare(ctx context.Context, store *idemstore.Store, keys ItemKeys) error {
	if l.list.Length == list.UnknownLength || l.list.Length < minLinesToCompare {
		return nil
	}
	digest := digestOf(l.fingerprint)
	for stored, err := range storedItems(ctx, store, keys) {
		if err != nil {
			return err
		}
		l.standings[hashText(stored.Text)] = standingOf(stored.State, stored.Fingerprint, digest)
	}
	l.compared = true
	return nil
}

func (l *Lines) items(ctx context.Context, warn notef) iter.Seq2[item, error] {
	return func(yield func(item, error) bool) {
		for line, err := range l.withWarnings(l.list.Items(ctx), warn) {
			if err != nil {
				yield(item{}, err)
				return
			}
			if !yield(l.newItem(line), nil) {
				return
			}
		}
	}
}

func (l *Lines) newItem(line list.Item) item {
	hash := hashText(line.Text)
	it := item{Item: line, standing: l.standings[hash]}
	l.standings[hash] = standingFinished
	if l.compared && !it.standing.known {
		it.standing = standingNew
	}
	if it.standing != standingFinished {
		it.args = l.template.Expand(line.Text)
		it.fingerprint = l.fingerprint
	}
	return it
}

// withWarnings points out, once each, the kinds of line that may not be what the user thinks.
func (l *Lines) withWarnings(lines iter.Seq2[list.Item, error], warn notef) iter.Seq2[list.Item, error] {
	return func(yield func(list.Item, error) bool) {
		warnSpace := l.list.Format == list.Lines
		warnDash := !l.quiet && l.template.ExposesOptions()
		warnEmpty := !l.quiet
		for line, err := range lines {
			warnEmpty = false
			if warnSpace && strings.TrimSpace(line.Text) != line.Text {
				warnSpace = false
				warn("line %d starts or ends with white space, which is part of its item: %s", line.Position, line)
			}
			if warnDash && strings.HasPrefix(line.Text, "-") {
				warnDash = false
				warn("%s starts with a dash; if the command takes it for an option, write -- {} or ./{}", line)
			}
			if !yield(line, err) {
				return
			}
		}
		if warnEmpty {
			warn("the list is empty")
		}
	}
}
