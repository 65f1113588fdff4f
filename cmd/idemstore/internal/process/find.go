package process

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// A shell's statuses for a command that it could not start.
const (
	statusNotRunnable = 126
	statusNotFound    = 127
)

// A StartError reports a command that could not be started.
type StartError struct {
	Name   string
	Status int    // 126 or 127, as in a shell
	Reason string // with what to do about it
}

func (e *StartError) Error() string { return e.Name + ": " + e.Reason }

// Find returns the file that a shell would run for name, or a [*StartError].
func Find(name string) (string, error) {
	path, err := exec.LookPath(name)
	switch {
	case err == nil, errors.Is(err, exec.ErrDot): // The user put "." in PATH.
		return path, nil
	case errors.Is(err, exec.ErrNotFound) && inPath(name):
		return "", startError(name, fs.ErrPermission)
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return "", &StartError{name, statusNotFound, "command not found; check its spelling and PATH"}
	}
	return "", startError(name, err)
}

// inPath reports whether a folder of PATH has a file of that name, executable or not.
func inPath(name string) bool {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && !info.IsDir() {
			return true
		}
	}
	return false
}

// startError explains why a file that exists would not run.
func startError(name string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return &StartError{name, statusNotFound, "its interpreter was not found; check its #! line, and that it has no Windows line ends"}
	case errors.Is(err, fs.ErrPermission):
		return &StartError{name, statusNotRunnable, "permission denied; make it executable with chmod +x"}
	case errors.Is(err, syscall.ENOEXEC):
		return &StartError{name, statusNotRunnable, "not a program for this machine; a script needs a #! line"}
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return &StartError{name, statusNotRunnable, err.Error() + "; check the command and its arguments"}
}
