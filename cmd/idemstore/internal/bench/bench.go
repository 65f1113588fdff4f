// Package bench measures what a disk will do for a store.
package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/cmd/idemstore/internal/console"
)

const (
	fillers       = 512 // goroutines that store the records beforehand
	ticksPerStage = 100 // of the progress bar
)

// A Plan says what to measure.
type Plan struct {
	Folder              string // where a scratch folder is made
	Duration            time.Duration
	Concurrency         []int
	KeySize, ResultSize int
	Records             int // to store beforehand
}

// A Measurement is of one operation at one concurrency.
type Measurement struct {
	Concurrency int     `json:"concurrency"`
	Operations  int64   `json:"operations"`
	PerSecond   float64 `json:"ops_per_second"`
	P50         int64   `json:"p50_ns"`
	P99         int64   `json:"p99_ns"`
}

// A Report is all that was measured.
type Report struct {
	Folder     string        `json:"folder"`
	KeySize    int           `json:"key_size"`
	ResultSize int           `json:"result_size"`
	Records    int           `json:"records"`
	Sync       Measurement   `json:"sync"`
	New        []Measurement `json:"new"`
	Replay     []Measurement `json:"replay"`
}

// A bench is a Plan being carried out.
type bench struct {
	Plan
	console *console.Console
	stages  int          // finished so far
	keys    atomic.Int64 // stored so far
}

// Run measures in a scratch folder, which it removes.
func Run(ctx context.Context, plan Plan) (Report, error) {
	scratch, err := os.MkdirTemp(plan.Folder, "idemstore-bench-")
	if err != nil {
		return Report{}, fmt.Errorf("%w; name a folder that you can write to", err)
	}
	b := &bench{Plan: plan}
	report, err := b.run(ctx, scratch)
	return report, errors.Join(err, os.RemoveAll(scratch))
}

func (b *bench) run(ctx context.Context, scratch string) (Report, error) {
	store, err := idemstore.Open(filepath.Join(scratch, "bench.db"), nil)
	if err != nil {
		return Report{}, err
	}
	defer store.Close()
	if b.ResultSize > store.MaxResultSize() {
		return Report{}, fmt.Errorf("--result-size must be at most %s", humanize.IBytes(uint64(store.MaxResultSize())))
	}

	stages := 1 + min(b.Records, 1) + 2*len(b.Concurrency)
	b.console = console.New(true, stages*ticksPerStage, progressbar.OptionSetPredictTime(false))
	defer b.console.Close()

	report := Report{Folder: b.Folder, KeySize: b.KeySize, ResultSize: b.ResultSize, Records: b.Records}
	report.Sync, err = b.measureSync(ctx, filepath.Join(scratch, "sync"))
	if err != nil {
		return Report{}, err
	}

	result := make([]byte, b.ResultSize)
	_, _ = rand.Read(result) // It never fails, and a compressing file system can't flatter it.
	storeKey := func(n int64) error {
		claim, _, err := store.Begin(ctx, b.key(n))
		if err != nil {
			return err
		}
		return claim.Complete(result)
	}
	if err := b.fill(ctx, storeKey); err != nil {
		return Report{}, err
	}
	report.New, err = b.measureEach(ctx, "new keys", func() error { return storeKey(b.keys.Add(1) - 1) })
	if err != nil {
		return Report{}, err
	}
	report.Replay, err = b.measureEach(ctx, "replays", func() error {
		_, _, err := store.Begin(ctx, b.key(mathrand.Int64N(b.keys.Load())))
		if errors.Is(err, idemstore.ErrCompleted) {
			return nil
		}
		return cmp.Or(err, errors.New("a stored key was not replayed"))
	})
	return report, err
}

// key returns the nth key. Like UUIDs, they come in no order.
func (b *bench) key(n int64) string {
	sum := sha256.Sum256(binary.BigEndian.AppendUint64(nil, uint64(n)))
	return strings.Repeat(hex.EncodeToString(sum[:]), (b.KeySize-1)/(2*len(sum))+1)[:b.KeySize]
}

// measureSync times overwriting one page and syncing it.
func (b *bench) measureSync(ctx context.Context, path string) (Measurement, error) {
	file, err := os.Create(path)
	if err != nil {
		return Measurement{}, err
	}
	defer file.Close()
	page := make([]byte, 4096)
	return b.measure(ctx, "sync", 1, func() error {
		_, err := file.WriteAt(page, 0)
		return cmp.Or(err, syncData(file))
	})
}

func (b *bench) fill(ctx context.Context, storeKey func(int64) error) error {
	if b.Records == 0 {
		return nil
	}
	defer b.keys.Store(int64(b.Records))
	return b.stage(ctx, "storing records", fillers,
		func() float64 { return float64(b.keys.Load()) / float64(b.Records) },
		func() (bool, error) {
			if n := b.keys.Add(1) - 1; n < int64(b.Records) {
				return true, storeKey(n)
			}
			return false, nil
		})
}

func (b *bench) measureEach(ctx context.Context, name string, op func() error) (all []Measurement, err error) {
	for _, n := range b.Concurrency {
		m, err := b.measure(ctx, fmt.Sprintf("%s, %d at once", name, n), n, op)
		if err != nil {
			return nil, err
		}
		all = append(all, m)
	}
	return all, nil
}

// measure repeats op on n goroutines, each at least once, for the duration.
func (b *bench) measure(ctx context.Context, name string, n int, op func() error) (Measurement, error) {
	var times latencies
	start := time.Now()
	err := b.stage(ctx, name, n,
		func() float64 { return float64(time.Since(start)) / float64(b.Duration) },
		func() (bool, error) {
			before := time.Since(start)
			err := op()
			after := time.Since(start)
			times.add(after - before)
			return after < b.Duration, err
		})
	elapsed := time.Since(start)
	count := times.count()
	return Measurement{
		Concurrency: n,
		Operations:  count,
		PerSecond:   float64(count) / elapsed.Seconds(),
		P50:         int64(times.quantile(0.50)),
		P99:         int64(times.quantile(0.99)),
	}, err
}

// stage repeats step on n goroutines until each is told that there is no more, and meanwhile shows
// the fraction done.
func (b *bench) stage(ctx context.Context, name string, n int, fraction func() float64, step func() (more bool, err error)) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var workers sync.WaitGroup
	for range n {
		workers.Go(func() {
			for ctx.Err() == nil {
				more, err := step()
				if err != nil {
					fail(fmt.Errorf("%s: %w", name, err))
				}
				if !more {
					return
				}
			}
		})
	}
	done := make(chan struct{})
	go func() {
		workers.Wait()
		close(done)
	}()
	tick := time.Tick(console.RedrawInterval)
	for {
		b.console.SetProgress(b.stages*ticksPerStage+min(int(fraction()*ticksPerStage), ticksPerStage-1), name)
		select {
		case <-tick:
		case <-done:
			b.stages++
			return context.Cause(ctx)
		}
	}
}
