package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore/cmd/idemstore/internal/pgurl"
)

// fileOnly names the subcommands that need a store in a file, each with what to use on PostgreSQL.
var fileOnly = map[string]string{
	"check":   "pg_amcheck",
	"backup":  "pg_dump, or 'idemstore copy'",
	"compact": "'idemstore sweep' and then VACUUM",
	"repair":  "the database's own backups",
	"bench":   "pgbench",
}

// refuseMisplacedURLs runs before every subcommand. It stops a database's address from being taken
// for a path, where a new store would run everything again.
func refuseMisplacedURLs(db *database) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		instead, needsFile := fileOnly[cmd.Name()]
		usesStore := cmd.Name() != "bench" || len(args) == 0
		if needsFile && (db.isPostgres() && usesStore || slices.ContainsFunc(args, isAddress)) {
			return fmt.Errorf("'%s' needs a store in a file; on PostgreSQL use %s", cmd.Name(), instead)
		}
		if cmd.Name() == "help" && slices.ContainsFunc(args, pgurl.Resembles) { // cobra would print it
			return errors.New("'help' takes the name of a subcommand, not a database's address")
		}
		return db.checkNotMistyped()
	}
}

// isAddress reports whether text looks like a database's address, and is no file's name.
func isAddress(text string) bool {
	_, err := os.Lstat(text)
	return pgurl.Resembles(text) && err != nil
}

func (db *database) checkNotMistyped() error {
	if !db.isPostgres() && isAddress(db.named()) {
		return errors.New("the store's name looks like a database's address; write it as postgres://USER@HOST/DATABASE")
	}
	return nil
}

// A censoredError is an error whose text has no password.
type censoredError struct {
	error
	text string
}

func (e *censoredError) Error() string { return e.text }

func (e *censoredError) Unwrap() error { return e.error }

// hidePasswords takes the passwords out of an error that repeats an argument, as one does when a URL
// is typed in the place of something else.
func hidePasswords(err error, args []string) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	for _, arg := range args {
		if flag, value, ok := strings.Cut(arg, "="); ok && strings.HasPrefix(flag, "-") {
			if pgurl.Resembles(flag) { // The URL has run into the flag's name, and the = is its own.
				text = strings.NewReplacer(arg, "...", flag, "...").Replace(text)
			}
			arg = value
		}
		if !pgurl.Resembles(arg) {
			continue
		}
		shown := "..."
		if pgurl.Is(arg) {
			shown = pgurl.Show(arg)
		}
		escaped := strings.Trim(strconv.Quote(arg), `"`)
		text = strings.NewReplacer(arg, shown, escaped, shown).Replace(text)
	}
	return &censoredError{err, text}
}
