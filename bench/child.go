package main

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/idemstore/idemstore"
)

// A child is this program again, with a job named in its environment. Its
// arguments are a store's folder and the number of its first key.
const (
	jobVariable = "IDEMSTORE_BENCH_JOB"
	shareJob    = "share"
	fillLogJob  = "fill-log"

	keysPerChild = 1 << 32
)

func (r *runner) childCommand(ctx context.Context, job string, s *subject) *exec.Cmd {
	r.children++
	cmd := exec.CommandContext(ctx, "/proc/self/exe", s.dir, fmt.Sprint(r.children*keysPerChild))
	cmd.Env = append(os.Environ(), jobVariable+"="+job)
	cmd.Stderr = os.Stderr
	dieWithParent(cmd)
	return cmd
}

// exitIfChild does a child's job, and returns only if this process is no child.
func exitIfChild() {
	job := map[string]func(*subject) error{shareJob: share, fillLogJob: fillLog}[os.Getenv(jobVariable)]
	if job == nil || len(os.Args) != 3 {
		return
	}
	firstKey, err := strconv.ParseInt(os.Args[2], 10, 64)
	if err == nil {
		s := &subject{dir: os.Args[1]}
		s.used.Store(firstKey)
		err = job(s)
	}
	if err != nil {
		log.Fatal("bench: child: ", err)
	}
	os.Exit(0)
}

// fillLog writes to a file that may not grow. Checkpoints then fail, and writes go
// on until the log is full. It leaves the store open, as a crash would.
func fillLog(s *subject) error {
	size, err := s.size()
	if err != nil {
		return err
	}
	path := filepath.Join(s.dir, idemstoreFile)
	open, err := idemstore.Open(path, &idemstore.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	s.store = idemStore{open, path}
	if err := limitFileSize(size); err != nil {
		return err
	}
	_, err = busyWrites(s)(time.Minute)
	switch {
	case errors.Is(err, syscall.EFBIG):
		return nil
	case err == nil:
		return errors.New("the log has not filled up")
	}
	return err
}

// share answers once when its store is open. Then, for each time that it is sent,
// it writes until that time and answers with the latencies.
func share(s *subject) (err error) {
	s.kind = tuned(sharing)
	if err := s.reopen(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.shut()) }()
	orders, answers := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	for latencies := [][]time.Duration{}; ; {
		if err := answers.Encode(latencies); err != nil {
			return err
		}
		var end time.Time
		if err := orders.Decode(&end); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		latencies, err = s.writes(1, resultSize)(time.Until(end))
		if err := errors.Join(err, awaitIdle()); err != nil {
			return err
		}
	}
}

// A sharer is a child that runs share.
type sharer struct {
	cmd     *exec.Cmd
	stdin   io.Closer
	stdout  io.Closer
	orders  *gob.Encoder
	answers *gob.Decoder
}

// startSharer returns once the child has opened the store.
func startSharer(cmd *exec.Cmd) (*sharer, error) {
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &sharer{cmd, stdin, stdout, gob.NewEncoder(stdin), gob.NewDecoder(stdout)}
	if err := p.answers.Decode(new([][]time.Duration)); err != nil {
		return nil, errors.Join(fmt.Errorf("a sharer has not started: %w", err), p.stop())
	}
	return p, nil
}

// stop closes both pipes, so that the child ends whether it is reading or writing.
func (p *sharer) stop() error { return errors.Join(p.stdin.Close(), p.stdout.Close(), p.cmd.Wait()) }
