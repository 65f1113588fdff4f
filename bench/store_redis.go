package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// In Redis, a claim is an empty value.
type redisStore struct {
	server    *exec.Cmd
	exited    chan struct{}
	socketDir string // apart from the data, since a socket's path must be short
	client    *redis.Client
	commands  redis.Cmdable // the client, or its pipeliner
}

func openRedis(dir string) (store, error) { return startRedis(dir) }

func openRedisPipelined(dir string) (store, error) {
	s, err := startRedis(dir)
	if err != nil {
		return nil, err
	}
	s.commands, err = s.client.AutoPipeline()
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func startRedis(dir string) (*redisStore, error) {
	program, err := exec.LookPath("redis-server")
	if err != nil {
		return nil, fmt.Errorf("%w: redis-server is not installed", errUnavailable)
	}
	s := &redisStore{exited: make(chan struct{})}
	s.socketDir, err = os.MkdirTemp("", "redis-")
	if err != nil {
		return nil, err
	}
	socket := filepath.Join(s.socketDir, "socket")
	var output strings.Builder
	s.server = exec.Command(program, "--port", "0", "--unixsocket", socket, "--dir", dir,
		"--appendonly", "yes", "--appendfsync", "always", "--save", "")
	s.server.Stdout, s.server.Stderr = &output, &output
	dieWithParent(s.server)
	if err := s.server.Start(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(s.socketDir))
	}
	go func() {
		_ = s.server.Wait() // it ends by being killed, or its output says why
		close(s.exited)
	}()

	// A retried SET NX would find its own claim.
	s.client = redis.NewClient(&redis.Options{
		Network: "unix", Addr: socket, PoolSize: maxGoroutines, MaxRetries: -1, ReadTimeout: time.Minute,
	})
	s.commands = s.client
	for timeout := time.After(time.Minute); ; {
		_, err = os.Stat(socket)
		if err == nil {
			err = s.client.Ping(context.Background()).Err()
			if err == nil {
				return s, nil
			}
		}
		select {
		case <-s.exited:
			return nil, errors.Join(fmt.Errorf("redis-server exited: %s", &output), s.close())
		case <-timeout:
			return nil, errors.Join(fmt.Errorf("redis-server does not answer: %w", err), s.close())
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (s *redisStore) once(k key, work func(key) []byte) ([]byte, bool, error) {
	ctx := context.Background()
	result, err := s.commands.SetArgs(ctx, k.text, "", redis.SetArgs{Mode: "NX", Get: true, TTL: ttl}).Bytes()
	switch {
	case err == nil && len(result) == 0:
		return nil, false, errClaimed
	case !errors.Is(err, redis.Nil):
		return result, err == nil, err
	}
	result = work(k)
	return result, false, s.commands.Set(ctx, k.text, result, ttl).Err()
}

// fill runs without the log. Turning that on again writes it afresh, so the next
// rewrite is as far off as can be.
func (s *redisStore) fill(ctx context.Context, n int) error {
	if err := s.client.ConfigSet(ctx, "appendonly", "no").Err(); err != nil {
		return err
	}
	pipe := s.client.Pipeline()
	for i := range n {
		k := nthKey(i)
		if pipe.Set(ctx, k.text, k.result(resultSize), ttl); pipe.Len() == 10_000 || i == n-1 {
			if _, err := pipe.Exec(ctx); err != nil {
				return err
			}
		}
	}
	if err := s.client.ConfigSet(ctx, "appendonly", "yes").Err(); err != nil {
		return err
	}
	for { // nothing is durable until the log is written
		if busy, err := s.busy(); err != nil || !busy {
			return err
		}
		if err := sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
}

func (s *redisStore) busy() (bool, error) {
	info := s.client.InfoMap(context.Background(), "persistence")
	return info.Item("Persistence", "aof_rewrite_in_progress") != "0" ||
		info.Item("Persistence", "aof_rewrite_scheduled") != "0", info.Err()
}

func (s *redisStore) version() string {
	return s.client.InfoMap(context.Background(), "server").Item("Server", "redis_version")
}

func (s *redisStore) pid() int { return s.server.Process.Pid }

// close kills the server, which has synced all that it acknowledged.
func (s *redisStore) close() error {
	err := s.client.Close()
	if killErr := s.server.Process.Kill(); !errors.Is(killErr, os.ErrProcessDone) {
		err = errors.Join(err, killErr)
	}
	<-s.exited
	return errors.Join(err, os.RemoveAll(s.socketDir))
}
