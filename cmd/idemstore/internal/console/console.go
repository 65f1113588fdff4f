// Package console is the program's stdin, stdout and stderr: its own messages, the output of
// commands that run side by side, and the progress bar.
package console

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/idemstore/idemstore/cmd/idemstore/internal/quote"
)

// RedrawInterval is how often a progress bar is drawn.
const RedrawInterval = 100 * time.Millisecond

// Notef prints a message of ours on stderr. While a [Console] is open, use its Notef.
func Notef(format string, args ...any) {
	_, _ = Stderr.Write(formatNote(format, args...))
}

func formatNote(format string, args ...any) []byte {
	// The library's errors bring the same prefix.
	message := strings.TrimPrefix(fmt.Sprintf(format, args...), "idemstore: ")
	message = strings.ReplaceAll(message, ": idemstore: ", ": ")
	return []byte("idemstore: " + quote.Text(strings.TrimRight(message, "\n")) + "\n")
}

// A Console keeps concurrent output and a progress bar out of each other's way.
type Console struct {
	closed chan struct{}

	mu      sync.Mutex // guards the rest, and every write
	bar     *progressbar.ProgressBar
	drawn   bool
	reached int
	caption string
}

// New shows a bar if that is wanted and stderr is a terminal. A negative total is unknown.
func New(wantBar bool, total int, opts ...progressbar.Option) *Console {
	c := &Console{closed: make(chan struct{})}
	if !wantBar || total == 0 || !Stderr.IsTerminal() || os.Getenv("TERM") == "dumb" {
		return c
	}
	c.bar = progressbar.NewOptions(total, append(opts,
		progressbar.OptionSetWriter(Stderr),
		progressbar.OptionSetWidth(20),
		progressbar.OptionShowDescriptionAtLineEnd(),
		progressbar.OptionSetSpinnerChangeInterval(0), // It must draw only when we say.
	)...)
	go c.drawUntilClosed()
	return c
}

// SetProgress sets what the bar shows next.
func (c *Console) SetProgress(reached int, caption string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reached = reached
	c.caption = caption
}

// Notef prints a message of ours on stderr.
func (c *Console) Notef(format string, args ...any) {
	_ = c.write(Stderr, formatNote(format, args...))
}

// Close takes the bar away.
func (c *Console) Close() {
	close(c.closed)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clearLocked()
	c.bar = nil
}

func (c *Console) drawUntilClosed() {
	tick := time.Tick(RedrawInterval)
	for {
		select {
		case <-tick:
			c.draw()
		case <-c.closed:
			return
		}
	}
}

func (c *Console) draw() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil {
		c.bar.Describe(c.caption)
		_ = c.bar.Set(c.reached) // A bar that can't be drawn is no reason to stop the work.
		c.drawn = true
	}
}

func (c *Console) clearLocked() {
	if c.drawn {
		_ = c.bar.Clear()
		c.drawn = false
	}
}

func (c *Console) write(to Stream, p []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clearLocked()
	_, err := to.Write(p)
	endsLine := bytes.HasSuffix(p, []byte("\n")) || bytes.HasSuffix(p, []byte("\r"))
	if err == nil && c.bar != nil && !endsLine && to.IsTerminal() {
		_, err = to.Write([]byte("\n")) // or the bar would be drawn over it
	}
	return err
}
