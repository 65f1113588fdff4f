package idemstore_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemkey"
)

func TestInputPastALimitIsRefusedWithoutBeingCopied(t *testing.T) {
	huge := make([]byte, 32<<20)
	for i := range huge {
		huge[i] = '['
	}
	text, s := string(huge), newStore(t, manual())
	for name, call := range map[string]func() error{
		"key":    func() error { _, _, err := s.Begin(bg, text); return err },
		"result": func() error { return begin(t, s, "result").Complete(huge) },
		"value": func() error {
			_, _, err := idemstore.Do(bg, s, "value", func(context.Context, *idemstore.Claim) ([]byte, error) { return huge, nil })
			return err
		},
		"step name": func() error {
			_, err := idemstore.Step(bg, begin(t, s, "step"), text, func(context.Context) (int, error) { return 0, nil })
			return err
		},
		"data key":   func() error { return s.Update(bg, func(tx *idemstore.Tx) error { return tx.Put(text, nil) }) },
		"data value": func() error { return s.Update(bg, func(tx *idemstore.Tx) error { return tx.Put("k", huge) }) },
		"JSON depth": func() error { _, err := idemkey.JSON(huge); return err },
	} {
		allocated := bytesAllocatedBy(func() { assert.Error(t, call(), name) })
		assert.Less(t, allocated, uint64(len(huge)/8), name)
	}
}
