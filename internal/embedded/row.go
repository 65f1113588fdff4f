package embedded

import (
	"bytes"
	"fmt"

	"github.com/idemstore/idemstore/internal/backend"
	"github.com/idemstore/idemstore/internal/storage"
	"github.com/idemstore/idemstore/internal/storeerr"
)

// A row is stored as a record whose class is its state, and whose parts are its
// steps. A claim is a hot record.

// withoutValue copies a stored step, leaving out its value.
func withoutValue(part []byte) []byte {
	step, err := decodeStep(part)
	if err != nil {
		return bytes.Clone(part)
	}
	return encodeStep(backend.Step{Name: step.Name})
}

// decode returns the row and steps that an item holds, whoever is alive and
// whatever the time.
func decode(item *storage.Item) (row backend.Row, steps []backend.Step, err error) {
	state := backend.State(item.Class)
	if state < backend.InProgress || state > backend.Aborted {
		return backend.Row{}, nil, storeerr.Corruptf("a record has the unknown state %d", item.Class)
	}
	row.Content, row.Token, err = decodeBody(item.Body)
	row.State, row.Version = state, versionOf(item.Version)
	for i := 0; err == nil && i < len(item.Parts); i++ {
		var step backend.Step
		step, err = decodeStep(item.Parts[i])
		steps = append(steps, step)
		row.StepNames = append(row.StepNames, step.Name)
	}
	if err != nil {
		return backend.Row{}, nil, fmt.Errorf("%w: a record cannot be decoded: %w", storeerr.ErrCorrupt, err)
	}
	return row, steps, nil
}

func validate(item *storage.Item) error {
	_, _, err := decode(item)
	return err
}

func versionOf(v storage.Version) backend.Version { return backend.Version{v.Number()} }
