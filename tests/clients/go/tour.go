package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/api/iterator"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

const rowCount = 1000

var splits = []string{key(250), key(500), key(750)}

func tour(ctx context.Context, client *bigtable.Client) {
	admin := must(bigtable.NewAdminClient(ctx, project, instance))
	defer admin.Close()
	table := client.Open("sensors")

	schema(ctx, admin, table)
	bulkWrites(ctx, table)
	filters(ctx, table)
	reverseScans(ctx, table)
	versions(ctx, table)
	counters(ctx, table)
	conditionalWrites(ctx, table)
	backups(ctx, admin, client)
	largeRows(ctx, table)
}

func key(n int) string { return fmt.Sprintf("row%04d", n) }

func parity(n int) string { return []string{"even", "odd"}[n%2] }

func number(n int) string { return fmt.Sprintf("%s data:n@1000=%d", key(n), n) }

// written lists the cells that bulkWrites puts in the given rows.
func written(rows ...int) (cells []string) {
	for _, n := range rows {
		cells = append(cells, number(n), fmt.Sprintf("%s data:parity@2000=%s", key(n), parity(n)))
	}
	return cells
}

func everyRow() (rows []int) {
	for n := range rowCount {
		rows = append(rows, n)
	}
	return rows
}

// read lists cells as "key family:qualifier@timestamp=value".
func read(ctx context.Context, table *bigtable.Table, rows bigtable.RowSet, options ...bigtable.ReadOption) (cells []string) {
	check(table.ReadRows(ctx, rows, func(row bigtable.Row) bool {
		for _, family := range slices.Sorted(maps.Keys(row)) {
			for _, cell := range row[family] {
				cells = append(cells, fmt.Sprintf("%s %s@%d=%s", cell.Row, cell.Column, cell.Timestamp, cell.Value))
			}
		}
		return true
	}, options...))
	return cells
}

func set(qualifier string, timestamp bigtable.Timestamp, value []byte) *bigtable.Mutation {
	mutation := bigtable.NewMutation()
	mutation.Set("data", qualifier, timestamp, value)
	return mutation
}

func int64Of(cell bigtable.ReadItem) int64 { return int64(binary.BigEndian.Uint64(cell.Value)) }

func schema(ctx context.Context, admin *bigtable.AdminClient, table *bigtable.Table) {
	sum := bigtable.AggregateType{Input: bigtable.Int64Type{}, Aggregator: bigtable.SumAggregator{}}
	config := &bigtable.TableConf{
		TableID:   "sensors",
		SplitKeys: splits,
		ColumnFamilies: map[string]bigtable.Family{
			"data":    {GCPolicy: bigtable.MaxVersionsPolicy(5)},
			"scratch": {},
			"totals":  {ValueType: sum},
		},
	}
	check(admin.CreateTableFromConf(ctx, config))
	expect(status.Code(admin.CreateTableFromConf(ctx, config)), codes.AlreadyExists)

	recent := bigtable.UnionPolicy(bigtable.MaxAgePolicy(24*time.Hour), bigtable.MaxVersionsPolicy(1))
	check(admin.CreateColumnFamilyWithConfig(ctx, "sensors", "stats", bigtable.Family{GCPolicy: recent}))
	check(admin.SetGCPolicy(ctx, "sensors", "data", bigtable.MaxVersionsPolicy(2)))
	check(admin.DeleteColumnFamily(ctx, "sensors", "scratch"))

	rules := map[string]string{}
	for _, family := range must(admin.TableInfo(ctx, "sensors")).FamilyInfos {
		rules[family.Name] = family.GCPolicy
		if family.Name == "totals" {
			expect(family.ValueType.(bigtable.AggregateType).Aggregator, sum.Aggregator)
		}
	}
	expect(rules, map[string]string{"data": "versions() > 2", "stats": "(age() > 1d || versions() > 1)", "totals": "<never>"})
	expect(must(admin.Tables(ctx)), []string{"sensors"})
	expect(must(table.SampleRowKeys(ctx)), splits)
}

func bulkWrites(ctx context.Context, table *bigtable.Table) {
	var keys []string
	var mutations []*bigtable.Mutation
	for n := range rowCount {
		mutation := set("n", 1000, []byte(strconv.Itoa(n)))
		mutation.Set("data", "parity", 2000, []byte(parity(n)))
		keys, mutations = append(keys, key(n)), append(mutations, mutation)
	}
	check(errors.Join(must(table.ApplyBulk(ctx, keys, mutations))...))
	expect(read(ctx, table, bigtable.InfiniteRange("")), written(everyRow()...))
	expect(read(ctx, table, bigtable.RowList{key(900), "absent", key(3)}), written(3, 900))
}

func filters(ctx context.Context, table *bigtable.Table) {
	filtered := func(filter bigtable.Filter) []string {
		return read(ctx, table, bigtable.NewRange(key(248), key(252)), bigtable.RowFilter(filter))
	}
	odd := bigtable.ChainFilters(bigtable.ColumnFilter("parity"), bigtable.ValueFilter("odd"))
	expect(filtered(bigtable.RowKeyFilter(".*[09]")), written(249, 250))
	expect(filtered(bigtable.ConditionFilter(odd, bigtable.ColumnFilter("n"), nil)), []string{number(249), number(251)})
	expect(filtered(bigtable.InterleaveFilters(
		bigtable.ValueRangeFilter([]byte("250"), []byte("251")),
		bigtable.ChainFilters(odd, bigtable.StripValueFilter()),
	)), []string{"row0249 data:parity@2000=", number(250), "row0251 data:parity@2000="})
	expect(filtered(bigtable.TimestampRangeFilterMicros(0, 2000)), []string{number(248), number(249), number(250), number(251)})
}

func reverseScans(ctx context.Context, table *bigtable.Table) {
	descending := everyRow()
	slices.Reverse(descending)
	expect(read(ctx, table, bigtable.InfiniteRange(""), bigtable.ReverseScan()), written(descending...))
	below := bigtable.NewRange(key(0), key(502))
	expect(read(ctx, table, below, bigtable.ReverseScan(), bigtable.LimitRows(3)), written(501, 500, 499))
}

func versions(ctx context.Context, table *bigtable.Table) {
	for n, value := range []string{"a", "b", "c"} {
		check(table.Apply(ctx, "versions", set("v", bigtable.Timestamp(1000*(n+1)), []byte(value))))
	}
	expect(read(ctx, table, bigtable.SingleRow("versions")), []string{"versions data:v@3000=c", "versions data:v@2000=b"})
}

func counters(ctx context.Context, table *bigtable.Table) {
	for _, step := range []struct {
		amount, total int64
		trail         string
	}{{5, 5, "x"}, {-7, -2, "xx"}} {
		change := bigtable.NewReadModifyWrite()
		change.Increment("stats", "count", step.amount)
		change.AppendValue("stats", "trail", []byte("x"))
		cells := must(table.ApplyReadModifyWrite(ctx, "counters", change))["stats"]
		expect(int64Of(cells[0]), step.total)
		expect(string(cells[1].Value), step.trail)

		add := bigtable.NewMutation()
		add.AddIntToCell("totals", "sum", 1000, step.amount)
		check(table.Apply(ctx, "counters", add))
		expect(int64Of(must(table.ReadRow(ctx, "counters"))["totals"][0]), step.total)
	}
}

func conditionalWrites(ctx context.Context, table *bigtable.Table) {
	claim := func(name string) (taken bool) {
		mutation := bigtable.NewCondMutation(
			bigtable.ColumnFilter("owner"),
			set("waiting", 1000, []byte(name)),
			set("owner", 1000, []byte(name)),
		)
		check(table.Apply(ctx, "lock", mutation, bigtable.GetCondMutationResult(&taken)))
		return taken
	}
	expect(claim("ada"), false)
	expect(claim("bob"), true)
	expect(read(ctx, table, bigtable.SingleRow("lock")), []string{"lock data:owner@1000=ada", "lock data:waiting@1000=bob"})
}

func backups(ctx context.Context, admin *bigtable.AdminClient, client *bigtable.Client) {
	instances := must(bigtable.NewInstanceAdminClient(ctx, project))
	defer instances.Close()
	cluster := must(instances.Clusters(ctx, instance))[0].Name
	expiry := time.Now().Add(24 * time.Hour).Truncate(time.Second)
	check(admin.CreateBackup(ctx, "sensors", cluster, "nightly", expiry))
	check(admin.DropRowRange(ctx, "sensors", "row"))
	expect(read(ctx, client.Open("sensors"), bigtable.PrefixRange("row")), nil)

	listing := admin.Backups(ctx, cluster)
	backup := must(listing.Next())
	expect([]string{backup.Name, backup.SourceTable, backup.State}, []string{"nightly", "sensors", "READY"})
	expect(backup.ExpireTime.Unix(), expiry.Unix())
	_, err := listing.Next()
	expect(err, iterator.Done)

	check(admin.RestoreTable(ctx, "restored", cluster, "nightly"))
	expect(read(ctx, client.Open("restored"), bigtable.PrefixRange("row")), written(everyRow()...))
	check(admin.DeleteBackup(ctx, cluster, "nightly"))
	check(admin.DeleteTable(ctx, "restored"))
	_, err = client.Open("restored").ReadRow(ctx, key(0))
	expect(status.Code(err), codes.NotFound)
}

func largeRows(ctx context.Context, table *bigtable.Table) {
	value := make([]byte, 6<<20)
	must(rand.NewChaCha8([32]byte{}).Read(value))
	check(table.Apply(ctx, "large", set("blob", 1000, value)))

	// The connection that the client makes for an emulator takes only 4 MiB.
	_, err := table.ReadRow(ctx, "large")
	expect(status.Code(err), codes.ResourceExhausted)

	roomy := connect(ctx, option.WithGRPCConn(must(grpc.NewClient(
		os.Getenv("BIGTABLE_EMULATOR_HOST"),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(256<<20)),
	))))
	defer roomy.Close()
	expect(must(roomy.Open("sensors").ReadRow(ctx, "large"))["data"][0].Value, value)
}
