package job

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/process"
)

var errUnclaimedStdin = errors.New(`stdin is a pipe or a file, and the default key does not cover its data. Choose one:
  --input -    make the data part of the key
  --key KEY    name the run, and replay it whatever the data
  </dev/null   give the command no input (cron and ssh attach an empty pipe)`)

// descriptorPath matches what a shell's <(...) and >(...) become.
var descriptorPath = regexp.MustCompile(`/(dev|proc/self)/fd/\d+$`)

// checkPipes refuses arguments through which the command would read other data than the run is
// known by. Stdin is left to ReadInputs.
func checkPipes(args, inputs []string, keyed bool) error {
	for _, arg := range args {
		descriptor := descriptorPath.FindString(arg)
		path := cmp.Or(descriptor, arg)
		pipe, err := os.Stat(path)
		if err != nil || pipe.Mode()&fs.ModeNamedPipe == 0 || isStdin(path) {
			continue
		}
		if slices.ContainsFunc(inputs, func(name string) bool { return isFile(name, pipe) }) {
			return fmt.Errorf("%s is a pipe, and --input would leave nothing in it for the command; pass the data on stdin, with --input -", path)
		}
		// A descriptor's permissions tell which end of the pipe it is.
		if end, err := os.Lstat(descriptor); err == nil && end.Mode()&0o400 != 0 && !keyed {
			return fmt.Errorf(`%s is a pipe, as from <(...), and the default key does not cover its data. Choose one:
  --input -    pass the data on stdin instead, and make it part of the key
  --key KEY    name the run, and replay it whatever the data`, path)
		}
	}
	return nil
}

func isFile(name string, file fs.FileInfo) bool {
	info, err := os.Stat(name)
	return err == nil && os.SameFile(info, file)
}

// isStdin reports whether name is -, or a name such as /dev/stdin for data that can be read only once.
func isStdin(name string) bool {
	stdin, err := os.Stdin.Stat()
	return name == "-" || err == nil && !stdin.Mode().IsRegular() && isFile(name, stdin)
}

// Inputs is the data that a run depends on.
type Inputs struct {
	Hashes []string // of each --input, in order
	Stdin  *os.File // for the command, from where the data starts

	// If Stdin is to be read more than once, one of these is set.
	start *int64        // where the data starts in a file
	feed  *process.Feed // for a pipe
}

// ReadInputs hashes the named files. Unless the run of args has a key of its own, it refuses data
// on stdin or in another pipe that is not among them.
func ReadInputs(names, args []string, keyed bool) (Inputs, error) {
	if err := checkPipes(args, names, keyed); err != nil {
		return Inputs{}, err
	}
	stdin, err := os.Stdin.Stat()
	if err != nil {
		return Inputs{}, err
	}
	if !keyed && stdin.Mode()&fs.ModeCharDevice == 0 && !slices.ContainsFunc(names, isStdin) {
		return Inputs{}, errUnclaimedStdin
	}

	in := Inputs{Stdin: os.Stdin}
	var stdinHash string
	for _, name := range names {
		var hash string
		switch {
		case !isStdin(name):
			hash, err = hashFile(name)
		case stdinHash != "":
			hash = stdinHash
		case stdin.Mode().IsRegular():
			stdinHash, err = hashAndRewind(os.Stdin)
			hash = stdinHash
		default:
			in.Stdin, stdinHash, err = spoolStdin()
			hash = stdinHash
		}
		if err != nil {
			in.Close()
			return Inputs{}, fmt.Errorf("--input %s: %w; nothing was run", name, err)
		}
		in.Hashes = append(in.Hashes, hash)
	}
	return in, nil
}

// Repeatable returns the inputs with a stdin that gives every try the same data. Where the system
// has no other way, a pipe is read to its end for that, and onSlow is called if that takes long.
func (in Inputs) Repeatable(onSlow func()) (Inputs, error) {
	const slow = 2 * time.Second
	stdin, err := in.Stdin.Stat()
	if err != nil || stdin.Mode()&fs.ModeCharDevice != 0 {
		return in, err
	}
	if !stdin.Mode().IsRegular() {
		in.feed = process.NewFeed()
		if in.feed != nil {
			return in, nil
		}
		defer time.AfterFunc(slow, onSlow).Stop()
		in.Stdin, _, err = spoolStdin()
		if err != nil {
			return in, fmt.Errorf("keeping stdin for --retries: %w; nothing was run", err)
		}
	}
	start, err := in.Stdin.Seek(0, io.SeekCurrent)
	in.start = &start
	return in, err
}

// startStdin returns the stdin for a try. Call finish when that has ended: an error from it means
// that the command's input was cut short.
func (in Inputs) startStdin() (stdin *os.File, finish func() error, err error) {
	if in.feed != nil {
		return in.feed.Start()
	}
	if in.start != nil {
		_, err = in.Stdin.Seek(*in.start, io.SeekStart)
	}
	return in.Stdin, func() error { return nil }, err
}

// Close removes the copy of stdin, if one was made.
func (in Inputs) Close() {
	if in.feed != nil {
		in.feed.Close()
	}
	if in.Stdin != nil && in.Stdin != os.Stdin {
		removeSpool(in.Stdin)
	}
}

func hashFile(name string) (string, error) {
	f, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return hashStream(f)
}

func hashStream(r io.Reader) (string, error) {
	h := sha256.New()
	_, err := io.Copy(h, r)
	return hex.EncodeToString(h.Sum(nil)), err
}

// hashAndRewind hashes the rest of a regular file, and leaves it ready to give the same data again.
func hashAndRewind(file *os.File) (string, error) {
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return "", err
	}
	hash, err := hashStream(file)
	if err != nil {
		return "", err
	}
	_, err = file.Seek(start, io.SeekStart)
	return hash, err
}

// spoolStdin reads stdin to its end, and returns its hash and a file that gives the same data.
func spoolStdin() (spool *os.File, hash string, err error) {
	spool, err = os.CreateTemp("", "idemstore-stdin-")
	if err != nil {
		return nil, "", err
	}
	_ = os.Remove(spool.Name()) // So that a kill leaves nothing. On Windows, removeSpool has to do it.
	hash, err = hashStream(io.TeeReader(console.Stdin, spool))
	if err == nil {
		_, err = spool.Seek(0, io.SeekStart)
	}
	if err != nil {
		removeSpool(spool)
		return nil, "", err
	}
	return spool, hash, nil
}

func removeSpool(spool *os.File) {
	_ = spool.Close()
	_ = os.Remove(spool.Name())
}
