package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore"
)

// TestMain lets the tests start this binary as the service.
func TestMain(m *testing.M) {
	if os.Getenv("EDGE_TEST_SERVICE") != "" {
		main()
		return
	}
	m.Run()
}

const (
	tea     = `{"item":"tea","quantity":2}`
	paidTea = `{"id":1,"item":"tea","quantity":2,"paid":true}`
)

type service struct {
	*exec.Cmd
	url string
	log *strings.Builder // may be read once Wait has returned
}

func start(t *testing.T, db, delay string, flags ...string) service {
	t.Helper()
	flags = append(flags, "-addr", "127.0.0.1:0", "-db", db, "-delay", delay)
	cmd := exec.CommandContext(t.Context(), os.Args[0], flags...)
	cmd.Env = append(os.Environ(), "EDGE_TEST_SERVICE=1")
	log := new(strings.Builder)
	cmd.Stderr = io.MultiWriter(log, t.Output())
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return service{cmd, strings.TrimSpace(strings.TrimPrefix(line, "listening on ")), log}
}

// call returns the status, whether the answer is a replay, and the body; or else the error.
func (s service) call(method, path, token, key, body string) string {
	r, err := http.NewRequest(method, s.url+path, strings.NewReader(body))
	if err != nil {
		return err.Error()
	}
	r.Close = true
	r.Header.Set("Authorization", "Bearer "+token)
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return err.Error()
	}
	if resp.Header.Get("Idempotent-Replayed") == "true" {
		text = append([]byte("replayed "), text...)
	}
	return strings.TrimSpace(fmt.Sprintf("%d %s", resp.StatusCode, text))
}

func (s service) order(token, key, body string) string {
	return s.call(http.MethodPost, "/orders", token, key, body)
}

func (s service) orders(token string) string {
	return s.call(http.MethodGet, "/orders", token, "", "")
}

// orderUntilPayment sends an order and returns once its payment has begun.
func (s service) orderUntilPayment(t *testing.T) (answer <-chan string) {
	done := make(chan string, 1)
	go func() { done <- s.order("acme-1", "k", tea) }()
	require.Eventually(t, func() bool {
		if !strings.Contains(s.orders("acme-1"), "tea") {
			return false
		}
		duplicate := s.order("acme-1", "k", tea)
		return strings.Contains(duplicate, "last_step") || !strings.HasPrefix(duplicate, "409")
	}, time.Minute, 5*time.Millisecond)
	return done
}

func (s service) killAndReadLog(t *testing.T) string {
	require.NoError(t, s.Process.Kill())
	require.Error(t, s.Wait())
	return s.log.String()
}

func TestOrders(t *testing.T) {
	s := start(t, filepath.Join(t.TempDir(), "edge.db"), "0")
	assert.Regexp(t, "^401 ", s.order("stranger", "k", tea))
	assert.Regexp(t, "^400 .*key-missing", s.order("acme-1", "", tea))
	assert.Regexp(t, "^400 send an order", s.order("acme-1", "k", `{"item":"tea"}`))
	assert.Equal(t, "201 "+paidTea, s.order("acme-1", "k", tea))
	assert.Equal(t, "201 replayed "+paidTea, s.order("acme-2", "k", `{"quantity": 2, "item": "tea"}`))
	assert.Regexp(t, "^422 .*key-reused", s.order("acme-1", "k", `{"item":"tea","quantity":3}`))
	assert.Equal(t, "200 []", s.orders("globex-1"))
	assert.Equal(t, "201 "+paidTea, s.order("globex-1", "k", tea))
	assert.Equal(t, "200 ["+paidTea+"]", s.orders("acme-1"))
	assert.Regexp(t, `^201 {"id":2,`, s.order("acme-1", "k2", tea))

	var vars struct{ Idemstore idemstore.Stats }
	require.NoError(t, json.Unmarshal([]byte(strings.TrimPrefix(s.call(http.MethodGet, "/debug/vars", "", "", ""), "200 ")), &vars))
	assert.EqualValues(t, 3, vars.Idemstore.Completed)
	assert.EqualValues(t, 1, vars.Idemstore.Replays)
}

func TestShutdownFinishesRunningRequests(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send an interrupt to one process")
	}
	db := filepath.Join(t.TempDir(), "edge.db")
	s := start(t, db, "500ms")
	answer := s.orderUntilPayment(t)
	require.NoError(t, s.Process.Signal(os.Interrupt))
	assert.Equal(t, "201 "+paidTea, <-answer)
	require.NoError(t, s.Wait())

	s = start(t, db, "0")
	assert.Equal(t, "201 replayed "+paidTea, s.order("acme-1", "k", tea))
	assert.Empty(t, s.killAndReadLog(t))
}

func TestOrderOutlastsTheDrain(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send an interrupt to one process")
	}
	db := filepath.Join(t.TempDir(), "edge.db")
	s := start(t, db, "1h", "-drain", "10ms")
	answer := s.orderUntilPayment(t)
	require.NoError(t, s.Process.Signal(os.Interrupt))
	<-answer
	require.Error(t, s.Wait())
	assert.Regexp(t, `interrupted.* 1\b|\b1 .*interrupted`, s.log.String())

	s = start(t, db, "0")
	assert.Regexp(t, "^500 .*outcome-unknown", s.order("acme-1", "k", tea))
}

func TestKilledDuringPayment(t *testing.T) {
	db := filepath.Join(t.TempDir(), "edge.db")
	s := start(t, db, "1h")
	answer := s.orderUntilPayment(t)
	assert.Regexp(t, `^409 .*"last_step":"reserve"`, s.order("acme-1", "k", tea))
	s.killAndReadLog(t)
	<-answer

	s = start(t, db, "0")
	assert.Regexp(t, "^500 .*outcome-unknown", s.order("acme-1", "k", tea))
	assert.Equal(t, `200 [{"id":1,"item":"tea","quantity":2,"paid":false}]`, s.orders("acme-1"))
	assert.Regexp(t, "level=INFO .*interrupted.*=1\n", s.killAndReadLog(t))
}

func TestListensOnLoopbackByDefault(t *testing.T) {
	cmd := exec.Command(os.Args[0], "-h")
	cmd.Env = append(os.Environ(), "EDGE_TEST_SERVICE=1")
	usage, err := cmd.CombinedOutput()
	require.NoError(t, err)
	assert.Contains(t, string(usage), `(default "127.0.0.1:8080")`)
}
