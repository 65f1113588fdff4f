package idemhttp_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
	"github.com/idemstore/idemstore/idemkey"
)

func Example() {
	store, remove := temporaryStore()
	defer remove()

	balance := 1000
	debit := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		balance -= 100
		fmt.Fprint(w, "balance ", balance)
	})
	handler := idemhttp.Middleware(store, idemhttp.Global, nil)(debit)

	send(handler, "debit-1")
	send(handler, "debit-1")
	send(handler, "debit-2")
	// Output:
	// 200 balance 900
	// 200 balance 900 (replayed)
	// 200 balance 800
}

// A handler that fails between steps releases its key, and the retry carries on from there.
func ExampleClaimFrom() {
	store, remove := temporaryStore()
	defer remove()

	warehouseOpen := false
	order := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		claim := idemhttp.ClaimFrom(r.Context()) // not nil, because of RequireKey
		receipt, err := idemstore.Step(r.Context(), claim, "charge", func(context.Context) (string, error) {
			fmt.Println("charging the card")
			return "receipt 17", nil
		})
		if err != nil || !warehouseOpen {
			if err := claim.Abort(); err != nil {
				log.Print(err)
			}
			http.Error(w, "try again", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, "shipped with ", receipt)
	})
	handler := idemhttp.Middleware(store, idemhttp.Global, &idemhttp.Options{RequireKey: true})(order)

	send(handler, "order-1")
	warehouseOpen = true
	send(handler, "order-1")
	// Output:
	// charging the card
	// 503 try again
	// 200 shipped with receipt 17
}

// Only keys that the server issued to this caller can run the handler.
func ExampleOptions_tokens() {
	store, remove := temporaryStore()
	defer remove()

	issuer, err := idemkey.NewIssuer([]byte("use a random secret of 32 bytes or more"))
	if err != nil {
		log.Fatal(err)
	}
	accountOf := func(*http.Request) string { return "acme" }
	guard := idemhttp.Middleware(store, accountOf, &idemhttp.Options{RequireKey: true, CheckKey: issuer.Verify})
	handler := guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "paid") }))

	token, err := issuer.Issue("acme", time.Hour)
	if err != nil {
		log.Fatal(err)
	}
	send(handler, token)
	send(handler, "made-up")
	// Output:
	// 200 paid
	// 400 {"type":"urn:idemstore:problem:key-refused","title":"Idempotency-Key is not accepted","status":400,"detail":"The key has expired or is not one that this server accepts from this caller."}
}

// An operator has found that an interrupted request did take effect.
func ExampleResult() {
	store, remove := temporaryStore()
	defer remove()

	handler := idemhttp.Middleware(store, idemhttp.Global, nil)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := idemhttp.ClaimFrom(r.Context()).Abandon(); err != nil {
			log.Print(err)
		}
		http.Error(w, "the gateway did not answer", http.StatusBadGateway)
	}))
	send(handler, "order-1")

	key := idemhttp.StoreKey(idemhttp.Global(nil), "order-1")
	paid := idemhttp.Result(http.StatusCreated, http.Header{"Content-Type": {"application/json"}}, []byte(`{"paid":true}`))
	if err := store.Resolve(context.Background(), key, paid); err != nil {
		log.Fatal(err)
	}
	send(handler, "order-1")
	// Output:
	// 502 the gateway did not answer
	// 201 {"paid":true} (replayed)
}

func ExampleStoreKey() {
	fmt.Println(idemhttp.StoreKey("acme", "order 17"))
	fmt.Println(idemhttp.StoreKey("acme", ""))
	// Output:
	// http/acme/order%2017/
	// http/acme/
}

func temporaryStore() (store *idemstore.Store, remove func()) {
	dir, err := os.MkdirTemp("", "idemhttp")
	if err != nil {
		log.Fatal(err)
	}
	if store, err = idemstore.Open(filepath.Join(dir, "idem.db"), nil); err != nil {
		log.Fatal(err)
	}
	return store, func() {
		_ = store.Close()
		_ = os.RemoveAll(dir)
	}
}

// send makes a request with a key and prints the answer.
func send(handler http.Handler, key string) {
	r := httptest.NewRequest(http.MethodPost, "/", nil)
	r.Header.Set("Idempotency-Key", key)
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	answer := strings.TrimSpace(w.Body.String())
	if w.Header().Get("Idempotent-Replayed") == "true" {
		answer += " (replayed)"
	}
	fmt.Println(w.Code, answer)
}
