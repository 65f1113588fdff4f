package idempg_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idempg"
)

// workerVariable makes the test binary a worker, and holds its job as JSON.
const workerVariable = "IDEMPG_TEST_WORKER"

type workerJob struct {
	URL, Schema string
	Ledger      ledger
	Keys        int
	Resume      bool
	// DieAfter is the charge after which the worker kills itself, before it can
	// record the result.
	DieAfter int64
}

// runWorker charges the keys in order, on several goroutines, and prints each
// answer that it gets.
func runWorker(encoded string) {
	var job workerJob
	if err := json.Unmarshal([]byte(encoded), &job); err != nil {
		log.Fatal(err)
	}
	pool, err := pgxpool.New(bg, job.URL)
	if err != nil {
		log.Fatal(err)
	}
	store, err := idempg.Open(bg, pool, &idempg.Options{
		Options: idemstore.Options{Logger: slog.New(slog.DiscardHandler)}, Schema: job.Schema, Grace: shortGrace,
	})
	if err != nil {
		log.Fatal(err)
	}
	var next, charges atomic.Int64
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for i := next.Add(1); i <= int64(job.Keys); i = next.Add(1) {
				key := fmt.Sprint(i)
				receipt, _, err := idemstore.Do(bg, store, key, func(context.Context, *idemstore.Claim) (string, error) {
					receipt := job.Ledger.charge(key)
					if charges.Add(1) == job.DieAfter {
						self, _ := os.FindProcess(os.Getpid()) // it exists
						log.Fatal(self.Kill())
					}
					return receipt, nil
				}, job.option())
				if err == nil {
					fmt.Println(key, receipt)
				}
			}
		})
	}
	callers.Wait()
}

func (j workerJob) option() idemstore.Option {
	if j.Resume {
		return idemstore.WithResume()
	}
	return nil
}

// run starts a worker, and kills it after some answers unless it has died already.
func (j workerJob) run(t *testing.T, trial *trial, killAfter int) {
	encoded, err := json.Marshal(j)
	assert.NoError(t, err)
	self, err := os.Executable()
	assert.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env = append(os.Environ(), workerVariable+"="+string(encoded))
	cmd.Stderr = os.Stderr
	output, err := cmd.StdoutPipe()
	if !assert.NoError(t, errors.Join(err, cmd.Start())) {
		return
	}
	for lines := bufio.NewScanner(output); lines.Scan(); killAfter-- {
		key, receipt, _ := strings.Cut(lines.Text(), " ")
		trial.acknowledge(key, receipt)
		if killAfter == 0 {
			_ = cmd.Process.Kill() // it may have killed itself
		}
	}
	_ = cmd.Wait() // it was meant to die
}

func TestTrialRacingProcessesAreKilled(t *testing.T) {
	t.Parallel()
	race := func(t *testing.T, resume bool, lives int) error {
		at := newSite(t)
		trial := newTrial(t)
		job := workerJob{URL: at.url, Schema: at.schema, Ledger: trial.ledger, Keys: 100 * lives, Resume: resume}
		var seats sync.WaitGroup
		for seat := range uint64(3) {
			rng := rand.New(rand.NewPCG(seat, 0))
			seats.Go(func() {
				for life := range lives {
					job := job
					job.DieAfter = 1 + rng.Int64N(30)
					killAfter := rng.IntN(job.Keys)
					if life == 0 {
						killAfter = job.Keys
					}
					job.run(t, trial, killAfter)
				}
			})
		}
		seats.Wait()

		store := at.open()
		for i := 1; i <= job.Keys; i++ {
			if err := trial.charge(bg, store, fmt.Sprint(i), idemstore.WithWait(), job.option()); err != nil {
				require.ErrorIs(t, err, idemstore.ErrInterrupted)
			}
		}
		stats, err := store.Stats(bg)
		require.NoError(t, err)
		assert.Equal(t, resume, stats.Interrupted == 0, "%d keys are interrupted", stats.Interrupted)
		return trial.judge(t, store)
	}
	t.Run("trial", func(t *testing.T) { require.NoError(t, race(t, false, sized(1, 5))) })
	t.Run("control: workers that resume blindly", func(t *testing.T) { require.ErrorIs(t, race(t, true, 1), errRanTwice) })
}
