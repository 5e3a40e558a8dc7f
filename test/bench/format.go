package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// round gives two significant digits, or all the whole ones.
func round(v float64) string {
	if v >= 9.95 || v == 0 {
		return count(int(math.Round(v)))
	}
	if v >= 0.995 {
		return strconv.FormatFloat(v, 'f', 1, 64)
	}
	return strconv.FormatFloat(v, 'f', 2, 64)
}

func count(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", count(n/1000), n%1000)
}

func formatBytes(v float64) string {
	switch {
	case v >= 10<<30:
		return round(v/(1<<30)) + " GiB"
	case v >= 1<<20:
		return round(v/(1<<20)) + " MiB"
	case v >= 1<<10:
		return round(v/(1<<10)) + " KiB"
	}
	return round(v) + " B"
}

func formatSeconds(v float64) string {
	switch {
	case v >= 1:
		return round(v) + " s"
	case v >= 1e-3:
		return round(v*1e3) + " ms"
	}
	return round(v*1e6) + " µs"
}

func (m metric) format(v float64) string {
	switch m {
	case kept, peak, resident, residentGrowth, perUnread, received, perRef, perWoken, perStack:
		return formatBytes(v)
	case requests, downloads, watches, passes, wakes, repeated, failures, leftOver, staleReads, firstWrites, firstEvents, restWrites, restartWrites:
		return count(int(math.Round(v)))
	case share:
		return round(100*v) + "%"
	case perRepair:
		return round(v)
	case perMinute:
		return strconv.FormatFloat(v, 'f', 2, 64)
	case growth:
		return round(v) + "×"
	default:
		return formatSeconds(v)
	}
}

func (f figures) String() string {
	var parts []string
	for _, m := range slices.Sorted(maps.Keys(f)) {
		parts = append(parts, string(m)+" "+m.format(f[m]))
	}
	return strings.Join(parts, ", ")
}

// table returns a Markdown table, or "" if there are no rows.
func table(heading []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	var text strings.Builder
	for _, row := range slices.Concat([][]string{heading, slices.Repeat([]string{"---"}, len(heading))}, rows) {
		text.WriteString("| " + strings.Join(row, " | ") + " |\n")
	}
	return text.String()
}
