package pgtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// ErrNotInstalled means that a program is missing from this machine.
var ErrNotInstalled = errors.New("not installed (on Debian: apt-get install postgresql pgbouncer)")

const (
	loopback = "127.0.0.1"
	// patience is how long to wait for something that must happen.
	patience = time.Minute
)

// A daemon is a folder, a port, and the process that serves PostgreSQL's
// protocol there.
type daemon struct {
	account  account
	dir      string
	port     string
	password string

	reservation io.Closer // of the port

	process *os.Process // nil while it is stopped
	exited  chan struct{}
}

func newDaemon(password string) (*daemon, error) {
	owner, err := serverAccount()
	if err != nil {
		return nil, err
	}
	port, reservation, err := reservePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(owner.tempDir(), "pgtest")
	if err != nil {
		return nil, errors.Join(err, reservation.Close())
	}
	d := &daemon{account: owner, dir: dir, port: port, password: password, reservation: reservation}
	if err := owner.own(dir); err != nil {
		return nil, errors.Join(err, d.discard())
	}
	return d, nil
}

// discard gives up the port and removes the folder.
func (d *daemon) discard() error {
	_ = d.reservation.Close() // fails only if it is closed already
	return os.RemoveAll(d.dir)
}

// Address returns the host and port on which it listens.
func (d *daemon) Address() string { return net.JoinHostPort(loopback, d.port) }

// URL returns the superuser's URL for the database "postgres". It has a query,
// so further parameters follow an ampersand.
func (d *daemon) URL() string { return d.urlOf("postgres") }

func (d *daemon) urlOf(database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", superuser, d.password, d.Address(), database)
}

func (d *daemon) writeFile(name, content string) (path string, err error) {
	path = filepath.Join(d.dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		return "", err
	}
	return path, d.account.own(path)
}

func (d *daemon) command(program string, args ...string) (*exec.Cmd, error) {
	path, err := findProgram(program)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, args...)
	cmd.Dir = d.dir
	cmd.SysProcAttr = d.account.processAttributes()
	return cmd, nil
}

func (d *daemon) runTool(program string, args ...string) error {
	cmd, err := d.command(program, args...)
	if err != nil {
		return err
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}

// start returns once the program accepts connections.
func (d *daemon) start(program string, args ...string) error {
	cmd, err := d.command(program, args...)
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(d.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	d.process, d.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // the log says more than the status
		close(exited)
	}()
	if err := d.awaitReady(); err != nil {
		output, _ := os.ReadFile(log.Name())
		return fmt.Errorf("start %s: %w\n%s", program, err, output)
	}
	return nil
}

func (d *daemon) awaitReady() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		conn, err := pgconn.Connect(ctx, d.URL())
		if err == nil {
			return conn.Close(ctx)
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return err
		case <-d.exited:
			d.process = nil
			return errors.New("it exited")
		}
	}
}

// findProgram also looks where Debian keeps programs off the PATH.
func findProgram(name string) (string, error) {
	versions, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name) // the pattern is valid
	slices.Reverse(versions)
	for _, candidate := range append(versions, name, "/usr/sbin/"+name) {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is %w", name, ErrNotInstalled)
}
