package idemstore

import (
	"errors"
	"fmt"
	"iter"

	"github.com/idemstore/idemstore/internal/userdata"
)

// A Tx reads and writes the caller's own data, which lies in the store's file
// but in a key space apart from the records, and never expires.
//
// A Tx is valid only during the function that it is passed to, and is not safe
// for concurrent use. If one of its methods fails with anything but
// [ErrNotFound], the transaction fails too, whatever the function returns.
type Tx struct {
	data         *userdata.Tx
	readOnly     bool
	maxValueSize int
	err          error // the first failure of a method
	returned     bool  // its function is over
}

var (
	errTxOver     = errors.New("idemstore: the transaction's function has returned")
	errTxReadOnly = errors.New("idemstore: a transaction of View cannot write")
)

// check returns nil if tx may go on, given the outcome of a call's own checks.
func (tx *Tx) check(err error) error {
	if tx.returned {
		return errTxOver
	}
	if tx.err == nil {
		tx.err = err
	}
	return tx.err
}

// Get returns a copy of the value at key, or [ErrNotFound].
func (tx *Tx) Get(key string) ([]byte, error) {
	if err := tx.check(checkKey("key", key)); err != nil {
		return nil, err
	}
	value, err := tx.data.Get(key)
	if err != nil {
		return nil, tx.check(err)
	}
	if value == nil {
		return nil, ErrNotFound
	}
	return value, nil
}

// Put sets key, of 1 to [MaxKeySize] bytes, to a copy of value, of at most
// [Options.MaxResultSize] bytes.
func (tx *Tx) Put(key string, value []byte) error {
	if len(value) > tx.maxValueSize {
		return tx.check(fmt.Errorf("idemstore: the value has %d bytes, and the limit is %d", len(value), tx.maxValueSize))
	}
	return tx.set(key, append([]byte{}, value...))
}

// Delete removes key, which need not exist.
func (tx *Tx) Delete(key string) error { return tx.set(key, nil) }

func (tx *Tx) set(key string, value []byte) error {
	if tx.readOnly {
		return tx.check(errTxReadOnly)
	}
	if err := tx.check(checkKey("key", key)); err != nil {
		return err
	}
	tx.data.Set(key, value)
	return nil
}

// Range yields, in byte order, the keys that start with prefix and copies of
// their values, as they were when the loop began. The loop may call Put and
// Delete. If reading fails, the loop ends early and the transaction fails.
func (tx *Tx) Range(prefix string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		if tx.check(nil) == nil {
			_ = tx.check(tx.data.Range(prefix, yield)) // call reports it
		}
	}
}

// call runs the caller's function.
func (tx *Tx) call(fn func(*Tx) error) error {
	defer func() { tx.returned = true }()
	err := fn(tx)
	switch {
	case tx.err != nil && !errors.Is(err, tx.err):
		return errors.Join(tx.err, err)
	case tx.err == nil && err != nil:
		// The refusal may rest on writes that are not durable yet.
		tx.err = tx.data.ConfirmReads()
		if tx.err != nil {
			return tx.err
		}
	}
	return err
}
