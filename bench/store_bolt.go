package main

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
)

var boltBucket = []byte("keys")

type boltStore struct {
	db    *bolt.DB
	write func(*bolt.DB, func(*bolt.Tx) error) error
}

func openBoltUpdate(dir string) (store, error) { return openBolt(dir, (*bolt.DB).Update) }
func openBoltBatch(dir string) (store, error)  { return openBolt(dir, (*bolt.DB).Batch) }

func openBolt(dir string, write func(*bolt.DB, func(*bolt.Tx) error) error) (store, error) {
	db, err := bolt.Open(filepath.Join(dir, "bolt.db"), 0o600, &bolt.Options{
		NoFreelistSync: true, FreelistType: bolt.FreelistMapType, InitialMmapSize: 1 << 30, NoStatistics: true,
	})
	if err != nil {
		return nil, err
	}
	db.MaxBatchDelay = time.Millisecond
	err = db.Update(func(tx *bolt.Tx) error {
		_, err := tx.CreateBucketIfNotExists(boltBucket)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return boltStore{db, write}, nil
}

func (s boltStore) once(k key, work func(key) []byte) (result []byte, found bool, err error) {
	err = s.db.View(func(tx *bolt.Tx) (err error) {
		result, found, err = decode(tx.Bucket(boltBucket).Get(k.bytes()))
		return err
	})
	if err != nil || found {
		return result, found, err
	}
	return s.claimAndRun(k, work)
}

func (s boltStore) claimAndRun(k key, work func(key) []byte) (result []byte, found bool, err error) {
	var refusal error // kept from Batch, which would run its other functions again
	err = s.write(s.db, func(tx *bolt.Tx) error {
		b := tx.Bucket(boltBucket)
		result, found, refusal = decode(b.Get(k.bytes()))
		if found || refusal != nil {
			return nil
		}
		return b.Put(k.bytes(), encode(claimed, nil))
	})
	err = errors.Join(err, refusal)
	if err != nil || found {
		return result, found, err
	}
	result = work(k)
	return result, false, s.write(s.db, func(tx *bolt.Tx) error {
		return tx.Bucket(boltBucket).Put(k.bytes(), encode(completed, result))
	})
}

// bareRead copies a stored key's result out, and checks neither state nor expiry.
func (s boltStore) bareRead(k key, _ func(key) []byte) (result []byte, found bool, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		if value := tx.Bucket(boltBucket).Get(k.bytes()); value != nil {
			result, found = bytes.Clone(value[headerSize:]), true
		}
		return nil
	})
	return result, found, err
}

func (s boltStore) fill(ctx context.Context, n int) error {
	for chunk := range slices.Chunk(sortedKeys(n), 50_000) {
		err := s.db.Update(func(tx *bolt.Tx) error {
			b := tx.Bucket(boltBucket)
			b.FillPercent = 0.7 // as random inserts would leave it
			for _, k := range chunk {
				if err := b.Put(k.bytes(), encode(completed, k.result(resultSize))); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s boltStore) close() error { return s.db.Close() }
