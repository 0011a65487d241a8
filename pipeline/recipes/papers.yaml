# The papers' figures, and how each shipped recipe's protocol is known to differ. SSIM and LPIPS are on their own
# scales here, not in hundredths and thousandths.
differences:
  npvp: &npvp
    - "The KL term is KL(posterior ‖ prior), as in the paper. The authors' code has it the other way round."
    - "The stochastic stage keeps the trained prior. The authors' code starts it at random."
    - "The latent's log-variance starts at -6 (model.initial_log_variance), so that the stochastic stage begins near the deterministic model. In the authors' code it starts near 0."
    - "The context encoder has no mask, and the encoder and decoder each have their own last LayerNorm."
    - "Gradients are clipped by the norm of the whole predictor's. The authors' code clips only the transformer's."
    - "Training lasts as many steps as the authors' epochs come to, on clips drawn at random. The last step's model is scored."
    - "Frames are resized with OpenCV's area filter, and no frames of the validation split are trained on."
  kth: &kth
    - "Frames with nobody in view are left out by the dataset's 00sequences.txt. The authors used a person detector, so the test clips differ."
  kitti: &kitti
    - "The four test drives are chosen by the seed, unless data.test_drives names them. The authors' four depend on which drives they had downloaded."
  smmnist: &smmnist
    - "The sequences are generated once from a seed, so the test clips are not the authors'. Without data.input, the digits are a subset of 5,000."
  unified: &unified
    - "Every second training step has real-valued times. The paper trains on whole numbers alone."
  fvd: &fvd
    - "FVD is taken over this run's test clips, given frames included. It moves a lot with their number, which the paper does not state."
  sdvi: &sdvi
    - "The paper reports the best sample, and does not say of how many, nor which SSIM or optical flow it used. LMS here is on Farneback's flow."
    - "The batch size, the learning rate and the number of steps are those of the authors' release. The last step's model is scored."
    - "Both KL terms are summed over the gap's frames. The authors' code averages only the forward KL over time, so their reverse KL has seven times the relative weight."
    - "The test clips are cut side by side from the test split. The paper does not say how it cut its own."
  fed: &fed
    - "In the authors' log, the full model's 21.03 dB belongs to a run that was fed the true previous frame. Generating freely, as here, it scored 14.53."

experiments:
  kth-predict:
    source: "NPVP (Ye and Bilodeau), Table 1"
    differences: [*kth, *npvp]
    scores:
      predict-10-20: {psnr: 27.66, ssim: 0.909, lpips: 0.066}
  kitti-predict:
    source: "NPVP (Ye and Bilodeau), Table 1"
    differences: [*kitti, *npvp]
    scores:
      predict-4-5: {ssim: 0.6612, lpips: 0.279}
  cityscapes-predict:
    source: "NPVP (Ye and Bilodeau), Table 1"
    differences: [*fvd, *npvp]
    scores:
      predict-2-28: {fvd: 768.04, ssim: 0.744, lpips: 0.1832}
  bair-predict:
    source: "NPVP (Ye and Bilodeau), whose release has this experiment. The paper gives no figures for it."
    differences: [*fvd, *npvp]
  kth-interpolate-5-5-5:
    source: "NPVP (Ye and Bilodeau), Table 2"
    differences: [*kth, *npvp]
    scores:
      interpolate-5-5-5: {psnr: 37.17, ssim: 0.984, lpips: 0.0105}
  kth-interpolate-8-10-7:
    source: "NPVP (Ye and Bilodeau), Table 2"
    differences: [*kth, *npvp]
    scores:
      interpolate-8-10-7: {psnr: 33.6, ssim: 0.969, lpips: 0.0223}
  smmnist-interpolate-5-5-5:
    source: "NPVP (Ye and Bilodeau), Table 2"
    differences: [*smmnist, *npvp]
    scores:
      interpolate-5-5-5: {psnr: 34.34, ssim: 0.992, lpips: 0.0041}
  smmnist-interpolate-5-10-5:
    source: "NPVP (Ye and Bilodeau), Table 2"
    differences: [*smmnist, *npvp]
    scores:
      interpolate-5-10-5: {psnr: 28.11, ssim: 0.958, lpips: 0.0173}
  bair-interpolate-2-5-2:
    source: "NPVP (Ye and Bilodeau), Table 2"
    differences: [*npvp]
    scores:
      interpolate-2-5-2: {psnr: 25.28, ssim: 0.933, lpips: 0.0147}
  bair-interpolate-9-7-9:
    source: "NPVP (Ye and Bilodeau), Table 2"
    differences: [*npvp]
    scores:
      interpolate-9-7-9: {psnr: 22.97, ssim: 0.909, lpips: 0.0218}
  kth-unified:
    source: "NPVP (Ye and Bilodeau), section 5.2, with the figures of Table 3's last row"
    differences: [*unified, *kth, *npvp]
    scores:
      interpolate-5-10-5: {psnr: 34.07, ssim: 0.972, lpips: 0.02559}
      predict-10-10: {psnr: 30.37, ssim: 0.941, lpips: 0.05218}
  cityscapes-unified:
    source: "NPVP (Ye and Bilodeau), Figure S3, which has pictures and no figures"
    differences: [*unified, *npvp]
  kth-sweep:
    source: "NPVP (Ye and Bilodeau), Figure 5. Its curves are not tabulated, but for the two points in Table 3's last row."
    differences: [*unified, *kth, *npvp]
    scores:
      interpolate-5-10-5: {psnr: 34.07, ssim: 0.972, lpips: 0.02559}
      predict-10-10: {psnr: 30.37, ssim: 0.941, lpips: 0.05218}
  kth-ablation-1:
    source: "NPVP (Ye and Bilodeau), Table 3, row 1"
    differences: [*kth, *npvp]
    scores:
      interpolate-5-10-5: {psnr: 30.58, ssim: 0.937, lpips: 0.05007}
      predict-10-10: {psnr: 28.05, ssim: 0.904, lpips: 0.07175}
  kth-ablation-2:
    source: "NPVP (Ye and Bilodeau), Table 3, row 2"
    differences: [*kth, *npvp]
    scores:
      interpolate-5-10-5: {psnr: 31.34, ssim: 0.953, lpips: 0.03703}
      predict-10-10: {psnr: 28.83, ssim: 0.92, lpips: 0.07104}
  kth-ablation-3:
    source: "NPVP (Ye and Bilodeau), Table 3, row 3"
    differences: [*kth, *npvp]
    scores:
      interpolate-5-10-5: {psnr: 33.17, ssim: 0.958, lpips: 0.03111}
      predict-10-10: {psnr: 29.6, ssim: 0.92, lpips: 0.06296}
  kth-ablation-4:
    source: "NPVP (Ye and Bilodeau), Table 3, row 4"
    differences: [*kth, *npvp]
    scores:
      interpolate-5-10-5: {psnr: 33.2, ssim: 0.959, lpips: 0.02964}
      predict-10-10: {psnr: 29.85, ssim: 0.922, lpips: 0.05749}
  kth-ablation-5:
    source: "NPVP (Ye and Bilodeau), Table 3, row 5"
    differences: [*kth, *npvp]
    scores:
      interpolate-5-10-5: {psnr: 33.77, ssim: 0.962, lpips: 0.02683}
      predict-10-10: {psnr: 30.11, ssim: 0.927, lpips: 0.05389}
  kth-ablation-6:
    source: "NPVP (Ye and Bilodeau), Table 3, row 6"
    differences: [*kth, *npvp]
    scores:
      interpolate-5-10-5: {psnr: 34.07, ssim: 0.972, lpips: 0.02559}
      predict-10-10: {psnr: 30.37, ssim: 0.941, lpips: 0.05218}
  smmnist-sdvi:
    source: "SDVI (Xu, Zhang, Belhumeur and Neumann), Table 1"
    differences: [*smmnist, *fed, *sdvi]
    scores:
      sparse-7: {psnr: 21.025, ssim: 0.926, lms: 0.303}
  smmnist-sdvi-ends-only:
    source: "SDVI (Xu, Zhang, Belhumeur and Neumann), Table 1"
    differences: [*smmnist, *fed, *sdvi]
    scores:
      sparse-7: {psnr: 19.857, ssim: 0.906, lms: 0.353}
  smmnist-sdvi-non-spatial:
    source: "SDVI (Xu, Zhang, Belhumeur and Neumann), Table 1"
    differences: [*smmnist, *fed, *sdvi]
    scores:
      sparse-7: {psnr: 13.207, ssim: 0.752, lms: 6.394}
  kth-sdvi:
    source: "SDVI (Xu, Zhang, Belhumeur and Neumann), Table 1"
    differences: [*sdvi]
    scores:
      sparse-7: {psnr: 29.19, ssim: 0.901, lms: 0.248}
  kth-sdvi-ends-only:
    source: "SDVI (Xu, Zhang, Belhumeur and Neumann), Table 1"
    differences: [*sdvi]
    scores:
      sparse-7: {psnr: 26.907, ssim: 0.831, lms: 0.478}
  kth-sdvi-non-spatial:
    source: "SDVI (Xu, Zhang, Belhumeur and Neumann), Table 1"
    differences: [*sdvi]
    scores:
      sparse-7: {psnr: 29.366, ssim: 0.896, lms: 0.276}
  bair-sdvi:
    source: "SDVI (Xu, Zhang, Belhumeur and Neumann), Table 1"
    differences: [*sdvi]
    scores:
      sparse-7: {psnr: 21.432, ssim: 0.88, lms: 1.05}
  bair-sdvi-ends-only:
    source: "SDVI (Xu, Zhang, Belhumeur and Neumann), Table 1"
    differences: [*sdvi]
    scores:
      sparse-7: {psnr: 19.694, ssim: 0.852, lms: 1.36}
  bair-sdvi-non-spatial:
    source: "SDVI (Xu, Zhang, Belhumeur and Neumann), Table 1"
    differences: [*sdvi]
    scores:
      sparse-7: {psnr: 19.938, ssim: 0.865, lms: 1.159}
