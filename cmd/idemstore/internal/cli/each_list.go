package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/job"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/list"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/rows"
)

// listFlags say how each reads its list, and puts an item into the command.
type listFlags struct {
	idFields    []string
	format      textFlag
	placeholder textFlag
	null        bool
}

func (f *listFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.idFields, "id", nil, "read rows of CSV or JSON Lines, each known by this `FIELD`; repeatable")
	flags.Var(&f.format, "format", "the `FORMAT` of the rows: csv or jsonl (default: by the file's extension)")
	flags.VarP(&f.placeholder, "placeholder", "I", "replace `TEXT` with the line, in place of {}")
	flags.BoolVarP(&f.null, "null", "0", false, "items end with NUL, as from find -print0")
	suggest(cmd, "format", string(rows.CSV), string(rows.JSONLines))
}

func (f *listFlags) hasRows() bool { return len(f.idFields) > 0 }

func (f *listFlags) check() error {
	switch {
	case !f.hasRows() && f.format != "":
		return errors.New("--format needs --id, to name the field that a row is known by")
	case f.hasRows() && f.null:
		return errors.New("-0 is for lists without --id")
	case f.hasRows() && f.placeholder != "":
		return errors.New("-I is for lists without --id; with it, write {{ and }} for braces")
	}
	return nil
}

// An openList is a list with its command.
type openList struct {
	source    job.Source
	jobPrefix string
	program   string // empty if it depends on the item
	close     func()
}

// open opens the list at path for the command args, in the job with the given name.
func (f *listFlags) open(path string, args []string, name string, quiet bool) (openList, error) {
	if f.hasRows() {
		return f.openRows(path, args, name)
	}
	return f.openLines(path, args, name, quiet)
}

func (f *listFlags) openLines(path string, args []string, name string, quiet bool) (openList, error) {
	template := list.NewTemplate(args, cmp.Or(string(f.placeholder), list.Placeholder))
	opened := openList{jobPrefix: job.NamedPrefix(name)}
	if name == "" {
		dir, err := job.KeyFolder(name)
		if err != nil {
			return openList{}, err
		}
		opened.jobPrefix = job.DefaultPrefix(dir, template)
	}
	if program, ok := template.Program(); ok {
		opened.program = program
	}

	format := list.Lines
	if f.null {
		format = list.NulTerminated
	}
	lines, err := list.Open(path, format, template)
	if err != nil {
		return openList{}, err
	}
	opened.source = job.NewLines(lines, template, quiet)
	opened.close = lines.Close

	if _, looksLikeRows := rows.FormatOf(path); looksLikeRows {
		console.Notef("without --id, each whole line of %s is an item, so a line that is edited runs again", path)
	}
	if warning, ok := template.Warning(); ok {
		console.Notef("%s", warning)
	}
	return opened, nil
}

func (f *listFlags) openRows(path string, args []string, name string) (openList, error) {
	format, err := f.rowFormat(path)
	if err != nil {
		return openList{}, err
	}
	template, err := list.NewRowTemplate(args)
	if err != nil {
		return openList{}, err
	}
	file, err := list.OpenCopy(path)
	if err != nil {
		return openList{}, err
	}
	source, err := job.ReadRows(file, format, f.idFields, template)
	if err != nil {
		file.Close()
		return openList{}, err
	}

	opened := openList{source: source, jobPrefix: job.NamedPrefix(name), close: file.Close}
	if program, ok := template.Program(); ok {
		opened.program = program
	}
	if len(template.Fields) == 0 {
		console.Notef("the command has no {FIELD}, so all it learns of a row is $IDEMSTORE_KEY")
	}
	return opened, nil
}

func (f *listFlags) rowFormat(path string) (rows.Format, error) {
	if f.format != "" {
		return rows.ParseFormat(string(f.format))
	}
	format, ok := rows.FormatOf(path)
	if !ok {
		return "", fmt.Errorf("the name %q doesn't tell the list's format; give --format csv or --format jsonl (save a workbook as CSV UTF-8 first)", path)
	}
	return format, nil
}
