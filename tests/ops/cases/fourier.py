from ops.harness import Case, normal, uniform


def of(calls, **inputs):
    # As pairs of real numbers, so that gradients are compared too.
    reals = f"[z.as_real() if z.is_complex() else z for z in [{calls}]]"
    return Case(f"(lambda f, s: {reals})(paddle.fft, paddle.signal)", half=False, **inputs)


CASES = [
    of(
        "f.fft(x), f.ifft(x, 6, 1, 'ortho'), f.rfft(x, 3), f.irfft(f.rfft(x)), "
        "f.hfft(f.fft(x), 5), f.ihfft(x, norm='forward')",
        x=normal(2, 3, 4),
    ),
    of(
        "f.fft2(x), f.ifftn(x), f.rfftn(x, [2, 5]), f.irfft2(f.rfft2(x), axes=(0, 2)), "
        "f.hfftn(f.fftn(x), norm='ortho'), f.ihfft2(x, (4, 4))",
        x=normal(2, 3, 4),
    ),
    Case(
        "[paddle.fft.fftshift(x), paddle.fft.ifftshift(x, 1)]",
        x=normal(2, 3),
        reference="[torch.fft.fftshift(x), torch.fft.ifftshift(x, 1)]",
    ),
    of(
        "s.frame(x, 3, 2), s.frame(x, 2, 1, 0), s.overlap_add(x, 2), s.overlap_add(x, 3, 0)",
        x=normal(3, 4, 5),
    ),
    of("f.fftfreq(5, 0.5), f.fftfreq(4), f.rfftfreq(5, 2.0, 'float64')"),
    of(
        "s.stft(x, 8), s.stft(x, 8, 3, 6, w, False, normalized=True, onesided=False), "
        "s.istft(s.stft(x, 8, 2, 6, w) * x[0, 0], 8, 2, 6, w, length=14)",
        x=normal(2, 16),
        w=uniform(0.5, 1, 6),
        grad=("x",),
    ),
]
