package job

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/list"
	"github.com/idemstore/idemstore/idemkey"
)

// Records outlive this program, and a key that changed between versions would run finished work
// again. So everything in this file is fixed for good; docs/format-command.md gives the constructions.
const (
	runDomain  = "idemstore-run-1"
	eachDomain = "idemstore-each-1"
	rowDomain  = "idemstore-row-1"

	// schemeSuffix ends the key of a job's scheme. Join never writes it, so no item has that key.
	schemeSuffix = "%id"

	// runNote tells a claim of `idemstore run` from an item's, where their keys look alike.
	runNote = "idemstore run"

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

// NamedPrefix returns the start of the keys of the [Each] with the given name.
func NamedPrefix(name string) string { return idemkey.Join(name) }

// DefaultPrefix is NamedPrefix for a job without a name, which runs template in the folder dir.
func DefaultPrefix(dir string, template list.Template) string {
	return defaultKey("each", template.Canonical().Args[0], string(linesFingerprint(template)), dir)
}

// linesFingerprint returns the fingerprint of every line that template is run for.
func linesFingerprint(template list.Template) []byte {
	template = template.Canonical()
	fingerprint := idemkey.Join(eachDomain, idemkey.Join(template.Args...))
	if template.Placeholder != list.Placeholder {
		fingerprint += idemkey.Join(template.Placeholder)
	}
	return []byte(fingerprint)
}

// rowFingerprint returns the fingerprint of a row whose command, with the cells in place, is args.
func rowFingerprint(args []string) []byte {
	return []byte(idemkey.Join(rowDomain) + idemkey.Join(args...))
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
