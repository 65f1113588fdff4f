package job

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemkey"
)

// Records outlive this program, and a key that changed between versions would run finished work
// again. So everything in this file is fixed for good; docs/format-command.md gives the constructions.
const (
	runDomain  = "idemstore-run-1"
	eachDomain = "idemstore-each-1"

	maxLabel = 48 // bytes of a command's name or a long item that stay readable in a key
)

// MaxName is the most bytes in the name of an [Each]. It leaves room for any item, however both
// are escaped.
const MaxName = 255

// An Identity is what the store knows a piece of work by.
type Identity struct {
	Key         string
	Fingerprint []byte
}

// OnceIdentity identifies a run of args in the folder dir, with inputs that have the given hashes.
// An empty name asks for the default key, and an empty period means none.
func OnceIdentity(name, dir string, args, inputs []string, period string) Identity {
	fingerprint := idemkey.Join(runDomain, idemkey.Join(args...), idemkey.Join(inputs...))
	key := name
	if name == "" {
		key = defaultKey("run", args[0], fingerprint, dir) + period
	} else if period != "" {
		key = name + "/" + period
	}
	return Identity{key, []byte(fingerprint)}
}

// EachIdentity identifies an [Each]. Its key is the prefix of its items' keys.
func EachIdentity(name, dir string, template []string) Identity {
	fingerprint := idemkey.Join(eachDomain, idemkey.Join(template...))
	if name == "" {
		return Identity{defaultKey("each", template[0], fingerprint, dir), []byte(fingerprint)}
	}
	return Identity{idemkey.Join(name), []byte(fingerprint)}
}

// itemKey returns the key of one item of a job. An item too long for that has two parts, so it
// can't be taken for a short one.
func itemKey(prefix, item string) string {
	if key := prefix + idemkey.Join(item); len(key) <= idemstore.MaxKeySize {
		return key
	}
	return prefix + idemkey.Join(label(item), idemkey.Hash([]byte(item)))
}

func defaultKey(kind, command, fingerprint, dir string) string {
	hash := idemkey.Hash([]byte(fingerprint + idemkey.Join(dir)))
	return idemkey.Join(kind, label(filepath.Base(command)), hash[:32])
}

func label(s string) string { return s[:min(len(s), maxLabel)] }

// KeyFolder returns the working folder for a default key, the same by whichever symbolic link it
// was entered. A named key doesn't depend on it.
func KeyFolder(name string) (string, error) {
	if name != "" {
		return "", nil
	}
	dir, err := os.Getwd()
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return "", fmt.Errorf("the default key needs the working folder: %w; change folder or give --key", err)
	}
	return dir, nil
}
