package idemstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/idemstore/idemstore/internal/backend"
)

// Check reads the whole file and verifies its pages, every checksum, and the
// index against the records. It returns [ErrCorrupt] if anything is wrong.
// Other calls go on meanwhile as in [Store.Backup], except that writes wait
// during its last stage.
func (s *Store) Check(ctx context.Context) error {
	file, ok := s.backend.(backend.Maintainer)
	if !ok {
		return needsFile("Check", "pg_amcheck")
	}
	return file.Check(ctx)
}

// Backup writes a consistent copy of the store to a new file at path, while
// other calls go on. The copy appears whole and synced, or not at all, and never
// replaces a file. It is a store in which open claims are [Interrupted].
//
// In a shared store other processes wait, and once one does so do transactions
// here. Calls also wait if the file outgrows its memory map meanwhile.
//
// A backup knows nothing of later work, which could run again if it is restored.
func (s *Store) Backup(ctx context.Context, path string) error {
	file, ok := s.backend.(backend.Maintainer)
	if !ok {
		return needsFile("Backup", "pg_dump, or the command idemstore copy")
	}
	if err := file.Backup(ctx, path); err != nil {
		return fmt.Errorf("back up to %s: %w", path, err)
	}
	return nil
}

// Compact gives the file's unused space back, and leaves no byte of a forgotten or
// expired record in it. It sweeps, checks the records, writes a copy beside the
// file and renames that over it. So it needs room for the copy, and a crash
// at any moment leaves a whole store. Replays go on meanwhile, while writes and
// other processes wait.
//
// A damaged file is left as it is. So is any file on Windows, which refuses to
// replace one that is open.
func (s *Store) Compact(ctx context.Context) error {
	file, ok := s.backend.(backend.Maintainer)
	if !ok {
		return needsFile("Compact", "Sweep and then VACUUM")
	}
	if _, err := s.Sweep(ctx); err != nil {
		return err
	}
	return file.Compact(ctx)
}

// needsFile is the error of a call that only a store in a file offers.
func needsFile(call, instead string) error {
	return fmt.Errorf("idemstore: %s needs a store in a file; on PostgreSQL use %s: %w", call, instead, errors.ErrUnsupported)
}
