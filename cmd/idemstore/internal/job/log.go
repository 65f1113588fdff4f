package job

import (
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// A Log is a file with a line of JSON for each item that was not skipped. A line is appended in one
// write, so several processes may share the file. A nil Log keeps nothing.
type Log struct{ file *os.File }

type logLine struct {
	ID      string  `json:"id"`
	Key     string  `json:"key_arg"`
	Outcome outcome `json:"outcome"`

	// These are left out if the command did not run.
	Status    *int      `json:"status,omitempty"`
	Attempts  int       `json:"attempts,omitempty"`
	StartedAt time.Time `json:"started_at,omitzero"`
	Seconds   *float64  `json:"seconds,omitempty"`
}

// OpenLog opens or creates the log at path.
func OpenLog(path string) (*Log, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return nil, fmt.Errorf("--log: %w; nothing was run", err)
	}
	return &Log{file}, nil
}

func (l *Log) add(t task, keys ItemKeys) error {
	if l == nil || t.outcome == outcomeSkipped {
		return nil
	}
	line := logLine{ID: t.Text, Key: quote.KeyArgument(keys.Key(t.Text)), Outcome: t.outcome}
	if t.tries > 0 {
		line.Status = &t.status
		line.Attempts = t.tries
		line.StartedAt = t.startedAt.UTC()
		line.Seconds = new(float64(t.endedAt.Sub(t.startedAt).Microseconds()) / 1e6)
	}
	encoder := json.NewEncoder(l.file)
	encoder.SetEscapeHTML(false) // so that grep finds an id as it was written
	if err := encoder.Encode(line); err != nil {
		return fmt.Errorf("the log lacks %s, whose outcome is %s: %w", t.Item, t.outcome, err)
	}
	return nil
}

// Close closes the file.
func (l *Log) Close() error {
	if l == nil {
		return nil
	}
	return l.file.Close()
}
