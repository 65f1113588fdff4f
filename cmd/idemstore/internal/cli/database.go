package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/adrg/xdg"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/pgurl"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

const (
	// A service that holds the file unshared won't let go, so there is no point in waiting.
	lockTimeout = 500 * time.Millisecond
	// Sharers do let go, though one may be compacting a large file.
	shareTimeout = 10 * time.Minute
)

// errNoStore is matched by the error of a subcommand that finds no store, and creates none.
var errNoStore = errors.New("there is no store")

// access is what a subcommand does to the store.
type access int

const (
	readOnly access = iota
	readWrite
	createIfMissing
)

// A database is the store that the command line names.
type database struct {
	flag textFlag
}

// named returns the path or URL that the user gave, if any.
func (db *database) named() string {
	return cmp.Or(string(db.flag), os.Getenv("IDEMSTORE_DB"))
}

// path returns the store's path or, to be shown, its URL without the password.
func (db *database) path() string {
	if db.isPostgres() {
		return pgurl.Show(db.named())
	}
	return cmp.Or(db.named(), filepath.Join(xdg.StateHome, "idemstore", "store.db"))
}

// commandLine returns the start of a command line that reaches this store, for use in advice.
func (db *database) commandLine(subcommand string) string {
	if db.flag == "" {
		return "idemstore " + subcommand
	}
	return "idemstore " + subcommand + " --db " + quote.ShellWord(db.path())
}

// checkPath refuses a path that leads elsewhere than it usually does. A new store there would run
// everything again.
func (db *database) checkPath() error {
	if err := checkStateFolder(); err != nil && db.named() == "" {
		return fmt.Errorf("%w; name the store with --db or IDEMSTORE_DB", err)
	}
	if target, err := os.Readlink(db.path()); err == nil {
		if _, err := os.Stat(db.path()); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s is a link to %s, which does not exist; mount its disk, or start a new store by naming that path with --db", db.path(), target)
		}
	}
	return nil
}

func checkStateFolder() error {
	if _, err := os.UserHomeDir(); err != nil && !filepath.IsAbs(os.Getenv("XDG_STATE_HOME")) {
		return fmt.Errorf("your state folder is unknown, as %w", err)
	}
	return nil
}

// folder returns the store's folder. Only the default one is made: a named one that is missing is
// more likely a typing mistake or a disk that is not mounted, where a new store would run everything again.
func (db *database) folder() (string, error) {
	if err := db.checkPath(); err != nil {
		return "", err
	}
	dir := filepath.Dir(db.path())
	if db.named() == "" {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return "", fmt.Errorf("%w; name another place for the store with --db or IDEMSTORE_DB", err)
		}
	} else if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("the store's folder %s does not exist; create it, or check --db and IDEMSTORE_DB", dir)
	}
	return dir, nil
}

func (db *database) mustExist() error {
	if err := db.checkPath(); err != nil {
		return err
	}
	info, err := os.Stat(db.path())
	if errors.Is(err, fs.ErrNotExist) || err == nil && (info.Size() == 0 || info.IsDir()) { // Open would fill an empty file.
		return db.noStoreError()
	}
	return err
}

func (db *database) noStoreError() error {
	return fmt.Errorf("%w at %s; check --db and IDEMSTORE_DB ('run' and 'each' create one)", errNoStore, db.path())
}

func (db *database) open(mode access) (*idemstore.Store, error) {
	if db.isPostgres() {
		return db.openPostgres(mode)
	}
	var err error
	if mode == createIfMissing {
		_, err = db.folder()
	} else {
		err = db.mustExist()
	}
	if err != nil {
		return nil, err
	}
	return idemstore.Open(db.path(), &idemstore.Options{
		Shared:       true,
		ReadOnly:     mode == readOnly,
		LockTimeout:  lockTimeout,
		ShareTimeout: shareTimeout,
	})
}

// withStore calls fn with the open store.
func withStore[T any](db *database, mode access, fn func(*idemstore.Store) (T, error)) (T, error) {
	store, err := db.open(mode)
	if err != nil {
		var zero T
		return zero, err
	}
	value, err := fn(store)
	return value, cmp.Or(err, store.Close())
}

// ask calls fn with the open store, and returns its answer unless it failed.
func (db *database) ask(mode access, fn func(*idemstore.Store) (answer, error)) (answer, error) {
	a, err := withStore(db, mode, fn)
	if err != nil {
		return nil, err
	}
	return a, nil
}

// openForJob opens or creates the store, and returns it with its tracker.
func (db *database) openForJob() (*idemstore.Store, process.Tracker, error) {
	store, err := db.open(createIfMissing)
	if err != nil {
		return nil, process.Tracker{}, err
	}
	tracker, err := db.tracker()
	if err == nil && db.isPostgres() {
		err = createStandIn(tracker)
	}
	if err != nil {
		return nil, process.Tracker{}, errors.Join(err, store.Close())
	}
	return store, tracker, nil
}

// tracker returns the tracker of the store's commands, which is the same by any path to the store.
func (db *database) tracker() (process.Tracker, error) {
	if db.isPostgres() {
		return db.postgresTracker()
	}
	path, err := filepath.EvalSymlinks(db.path())
	return process.Tracker{Store: path}, err
}
