package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart's geometry, in pixels. Its axis is logarithmic.
const (
	chartWidth  = 900
	chartTop    = 84
	metricRight = 385
	axisOrigin  = 470 // where the two figures are equal
	decadeWidth = 72
	rowHeight   = 20
	decades     = 5
)

func axis(ratio float64) float64 {
	return axisOrigin + decadeWidth*min(max(math.Log10(ratio), -1), decades)
}

// chart draws each comparison as a bar, with a tick at its target.
func chart(r results, s size) string {
	var bars strings.Builder
	y, previous := chartTop, ""
	for _, c := range comparisons(s) {
		us, peer, ok := c.figures(r)
		if !ok || c.target == none || us <= 0 || peer <= 0 {
			continue
		}
		if c.title != previous {
			y, previous = y+rowHeight/2, c.title
			fmt.Fprintf(&bars, `<text x="16" y="%d">%s</text>`+"\n", y+4, html.EscapeString(c.title))
		}
		colour, label := "#2b6cb0", ratio(us, peer)
		if !c.met(us, peer) {
			colour, label = "#c05621", label+", target missed"
		}
		end, target := axis(peer/us), axis(c.target)
		fmt.Fprintf(&bars, `<text x="%d" y="%d" text-anchor="end" fill="#555">%s</text>`, metricRight, y+4, html.EscapeString(string(c.metric)))
		fmt.Fprintf(&bars, `<rect x="%.0f" y="%d" width="%.0f" height="12" fill="%s"/>`, min(end, axisOrigin), y-6, math.Abs(end-axisOrigin), colour)
		fmt.Fprintf(&bars, `<path d="M%.0f %dv18" stroke="#111" stroke-width="2"/>`, target, y-9)
		fmt.Fprintf(&bars, `<text x="%.0f" y="%d">%s</text>`+"\n", max(end, target, axisOrigin)+6, y+4, label)
		y += rowHeight
	}

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#111" role="img">`+"\n", chartWidth, y)
	svg.WriteString(`<title>duckwatch against its peers</title><rect width="100%" height="100%" fill="#fff"/>` + "\n" +
		`<text x="16" y="26" font-size="16" font-weight="bold">How many times less than the peer duckwatch needs</text>` + "\n" +
		`<text x="16" y="46" fill="#555">Longer is better. The scale is logarithmic, and a black tick marks the target.</text>` + "\n")
	for ratio := 1.0; ratio <= math.Pow(10, decades); ratio *= 10 {
		fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="#ddd"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle" fill="#555">%s×</text>`+"\n",
			axis(ratio), chartTop-4, y-rowHeight/2, chartTop-10, count(int(ratio)))
	}
	return svg.String() + bars.String() + "</svg>\n"
}
