package millrace_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strings"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/topology"
)

// Try the program with -dev -feed lines=FILE, and deploy it with -brokers HOST:PORT.
func ExampleMain() {
	shortest := flag.Int("shortest", 1, "ignore shorter words")
	millrace.Main("word-count", func(job *topology.Job) {
		counts := kafkaio.Read(job, "lines", codec.String).
			FlatMap(strings.FieldsSeq).
			Filter(func(word string) bool { return len(word) >= *shortest }).
			KeyBy(strings.ToLower).
			Count()
		kafkaio.Write(counts, "counts", codec.JSON)
	})
}

// Try the program with -dev -http localhost:8080, and request /count/WORD.
func ExampleWithHandlers() {
	var counts topology.Table[string, int64]
	build := func(job *topology.Job) {
		words := kafkaio.Read(job, "lines", codec.String).FlatMap(strings.FieldsSeq)
		counts = topology.ToTable(words.KeyBy(strings.ToLower).Count())
	}
	millrace.Main("word-count", build, millrace.WithHandlers(func(mux *http.ServeMux, in *millrace.Instance) {
		mux.HandleFunc("GET /count/{word}", func(w http.ResponseWriter, r *http.Request) {
			count, _, err := millrace.Query(r.Context(), in, counts, r.PathValue("word"))
			switch {
			case errors.Is(err, millrace.ErrUnavailable):
				http.Error(w, "try again", http.StatusServiceUnavailable)
			case err != nil:
				http.Error(w, "the query failed", http.StatusInternalServerError)
			default:
				fmt.Fprintln(w, count)
			}
		})
	}))
}

// This service serves the built-in endpoints over TLS. A failure to listen stops the program.
func ExampleWithService() {
	build := func(job *topology.Job) {
		kafkaio.Write(kafkaio.Read(job, "lines", codec.String).Map(strings.ToUpper), "shouts", codec.String)
	}
	millrace.Main("shout", build, millrace.WithService(func(ctx context.Context, in *millrace.Instance) error {
		server := &http.Server{Addr: ":8443", Handler: in.Handler()}
		context.AfterFunc(ctx, func() { _ = server.Close() })
		return server.ListenAndServeTLS("cert.pem", "key.pem")
	}))
}

// A service with its own command line and signals runs a job beside its other work.
func ExampleRun() {
	var cfg millrace.Config
	cfg.RegisterFlags(flag.CommandLine, "stream-") // -stream-brokers, and so on
	flag.Parse()

	job := topology.NewJob("shout")
	kafkaio.Write(kafkaio.Read(job, "lines", codec.String).Map(strings.ToUpper), "shouts", codec.String)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := millrace.Run(ctx, job, cfg); err != nil {
		log.Print(err)
	}
}

// New finds mistakes before anything starts, and needs no broker to do so.
func ExampleNew() {
	job := topology.NewJob("shout")
	kafkaio.Write(kafkaio.Read(job, "lines", codec.String).Map(strings.ToUpper), "shouts", codec.String)

	_, err := millrace.New(job, millrace.Config{
		Kafka:  kafkaio.Connection{Brokers: []string{"localhost:9092"}},
		Memory: 512,
	})
	fmt.Println(err)
	// Output: the memory budget is 512 bytes, and must be at least 16 MiB
}
