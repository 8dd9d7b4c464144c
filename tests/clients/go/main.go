// Google's Go client against the cluster at BIGTABLE_EMULATOR_HOST.
//
//	scenario tour               uses each feature, and checks every answer
//	scenario scan [reversed]    prints the table "archive", a row to a line
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"reflect"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/api/option"
)

const project, instance = "local", "local"

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	client := connect(ctx)
	defer client.Close()

	switch fmt.Sprint(os.Args[1:]) {
	case "[tour]":
		tour(ctx, client)
	case "[scan]":
		scan(ctx, client)
	case "[scan reversed]":
		scan(ctx, client, bigtable.ReverseScan())
	default:
		log.Fatal("usage: scenario tour | scan [reversed]")
	}
}

func connect(ctx context.Context, options ...option.ClientOption) *bigtable.Client {
	// Without the variable, the client would look for credentials and call Google.
	if os.Getenv("BIGTABLE_EMULATOR_HOST") == "" {
		log.Fatal("BIGTABLE_EMULATOR_HOST is not set")
	}
	config := bigtable.ClientConfig{
		MetricsProvider:     bigtable.NoopMetricsProvider{},
		DisableDirectAccess: true,
	}
	return must(bigtable.NewClientWithConfig(ctx, project, instance, config, options...))
}

func scan(ctx context.Context, client *bigtable.Client, options ...bigtable.ReadOption) {
	show := func(row bigtable.Row) bool {
		must(fmt.Printf("%s %s\n", row.Key(), row["data"][0].Value))
		return true
	}
	check(client.Open("archive").ReadRows(ctx, bigtable.InfiniteRange(""), show, options...))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect[T any](got, want T) {
	if !reflect.DeepEqual(got, want) {
		panic(fmt.Sprintf("got %.200v, want %.200v", fmt.Sprint(got), fmt.Sprint(want)))
	}
}
