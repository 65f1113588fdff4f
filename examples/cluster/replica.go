package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"time"

	"github.com/idemstore/idemstore/examples/internal/stage"
)

const (
	replicaFlag = "-replica"
	// urlVariable keeps the URL's password out of a replica's arguments.
	urlVariable = "CLUSTER_DATABASE_URL"
)

// A replica is a copy of this program that serves orders until its input ends.
type replica struct {
	process *exec.Cmd
	input   io.Closer
	address string
}

func startReplica(databaseURL, schema string, gateway gateway) (*replica, error) {
	process := stage.Command(replicaFlag, schema, string(gateway.ledger), gateway.fatalOrder)
	process.Env = append(os.Environ(), urlVariable+"="+databaseURL)
	process.Stdout = nil
	input, inputErr := process.StdinPipe()
	output, outputErr := process.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, process.Start()); err != nil {
		return nil, err
	}
	r := &replica{process: process, input: input}
	if _, err := fmt.Fscanln(output, &r.address); err != nil {
		r.stop()
		return nil, fmt.Errorf("a replica did not start: %w", err)
	}
	return r, nil
}

func (r *replica) stop() {
	_ = r.input.Close() // both fail for the one that was killed
	_ = r.process.Wait()
}

// serve is what a replica runs. It prints its address once it is ready.
func serve(schema string, gateway gateway) error {
	service, err := openService(context.Background(), os.Getenv(urlVariable), schema, gateway)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return errors.Join(err, service.close())
	}
	server := &http.Server{Handler: service.routes(), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // it ends with Shutdown
	fmt.Println(listener.Addr())
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, server.Shutdown(context.Background()), service.close())
}

// An answer is a replica's response to an order.
type answer struct {
	status int
	body   string
}

// post places an order, and asks again for as long as the replica says that it is
// in progress.
func (r *replica) post(order string) (answer, error) {
	for {
		got, err := r.postOnce(order)
		if err != nil || got.status != http.StatusConflict {
			return got, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (r *replica) postOnce(order string) (answer, error) {
	request, err := http.NewRequest(http.MethodPost, "http://"+r.address+"/orders/"+order, nil)
	if err != nil {
		return answer{}, err
	}
	request.Header.Set("Idempotency-Key", order)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, string(body)}, err
}
