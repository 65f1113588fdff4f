package storeerr

import "fmt"

// Corruptf returns an [ErrCorrupt] that says what is damaged.
func Corruptf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

// A Foreign error says why a file is no store. A store whose first pages are
// destroyed looks the same, so it is also an [ErrCorrupt].
type Foreign string

func (e Foreign) Error() string { return "not an idemstore file: " + string(e) }

// Is reports whether target is [ErrCorrupt].
func (Foreign) Is(target error) bool { return target == ErrCorrupt }
